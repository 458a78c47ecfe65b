import pytest
from hypothesis import given
from hypothesis import strategies as st

from octkeras import UserError
from octkeras.recipe import Recipe, load_recipe, parse_setting
from octkeras.resolve import Draft
from octkeras.search.space import load_space
from octkeras.support import files, yaml_files
from octkeras.support.spreadsheet import read_csv, to_csv

SETTINGS = {
    "seed": st.integers(0, 2**31 - 1),
    "head.units": st.integers(1, 4096),
    "head.activation": st.sampled_from(["relu", "elu", "tanh"]),
    "stages.0.learning_rate": st.floats(1e-9, 1),
    "stages.1.loss.gamma": st.floats(0, 5),
    "branches.1.pooling.depths": st.integers(1, 4),
    "description": st.text(),
}


@given(st.fixed_dictionaries({}, optional=SETTINGS))
def test_overrides_change_what_they_name_and_nothing_else(tmp_path_factory, settings):
    before = load_recipe("m2lc-net")
    after = before.with_settings(settings)
    assert {path: after.places(path)[path] for path in settings} == settings
    assert after.with_settings({path: before.places(path)[path] for path in settings}) == before
    path = tmp_path_factory.getbasetemp() / "recipe.yaml"
    files.write(path, after.to_yaml())
    assert load_recipe(path) == after


@given(st.lists(st.sampled_from(["head", "stages", "0", "9", "last", "all", "units", "loss", "", "seed"]), min_size=1))
def test_any_path_gives_a_recipe_or_a_message(parts):
    try:
        assert isinstance(Recipe().with_settings({".".join(parts): 3}), Recipe)
    except UserError as error:
        assert "setting" in str(error) or "Cannot use" in str(error)


def test_a_probe_has_no_optimizer_to_search():
    with pytest.raises(UserError, match="nothing to search"):
        load_space("extract", Draft(load_recipe("default")))


def test_typed_settings():
    typed = dict(map(parse_setting, ["Stages.all.learning_rate = 1e-4", "branches.last.size=[64, 96]"]))
    recipe = load_recipe("m2lc-net").with_settings(typed)
    assert [stage.learning_rate for stage in recipe.stages] == [1e-4, 1e-4]
    assert [branch.shape for branch in recipe.branches] == [(224, 224), (64, 96)]
    assert recipe.with_settings({"branches": [{"backbone": "srn8"}], "branches.all.size": 64}).inputs == [
        ("oct", (64, 64))
    ]
    with pytest.raises(UserError, match="Did you mean 'units'"):
        recipe.with_settings({"head.unit": 3})


@pytest.mark.parametrize("name", [name for name in yaml_files.shipped("recipe") if name != "default"])
def test_shipped_recipes_and_their_spaces_are_valid(name):
    recipe = load_recipe(name)
    space = load_space(None, Draft(recipe))
    assert recipe.description and all(variant.name == name for variant in space.variants)
    assert recipe.with_settings(space.settings((0,) * len(space.choices))) == recipe
    assert ("head.units" in space.choices) == bool(recipe.head.layers)


@pytest.mark.parametrize("text", ["seed: !!python/object/apply:os.getpid []", "a: &a [*a]", "- a list", "extends: [x]"])
def test_a_hostile_or_odd_recipe_is_refused(tmp_path, text):
    (tmp_path / "recipe.yaml").write_text(text)
    with pytest.raises(UserError):
        load_recipe(tmp_path / "recipe.yaml")


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=2, max_size=2))
def test_text_stays_text_in_a_spreadsheet_and_reads_back(tmp_path_factory, cells):
    path, row = tmp_path_factory.getbasetemp() / "table.csv", dict(zip("ab", cells, strict=True))
    files.write(path, to_csv([row], "ab"))
    assert read_csv(path) == [row]
    assert to_csv([{"a": "=1+1", "b": -1}], "ab").splitlines()[1] == "'=1+1,-1"
