import pytest
from PIL import Image

from octkeras.data.readers.read import read_dataset
from octkeras.support.errors import UserError


@pytest.fixture
def table(tmp_path):
    for name in "abcd":
        Image.new("L", (64, 64)).save(tmp_path / f"{name}.png")
    (tmp_path / "t.csv").write_text("image;Error\na.png;-1,50 D\nb.png;+2\nc.png;NA\nd.png;0\na.png;-1.5", "utf-8")
    return tmp_path / "t.csv"


def test_one_value_has_one_label_however_it_was_typed(table):
    dataset = read_dataset(table, "error", regression=True)
    assert [case.labels for case in dataset.cases] == [("-1.5",), ("2",), ("0",)]
    assert (dataset.task.quantity.name, dataset.task.quantity.unit) == ("Error", "D")


def test_a_manifests_key_for_classes_is_refused_beside_regression(table):
    table.with_name("m.yaml").write_text("oct: {table: t.csv}\nlabel: Error\nregression: true\norder: [0, 2]", "utf-8")
    with pytest.raises(UserError, match="`order` has no meaning for a number"):
        read_dataset(table.with_name("m.yaml"))


@pytest.mark.parametrize(
    ("header", "cells", "label", "volumes"),
    [
        ("Volume", ["8,6", "8,6", "9", "10,2"], "VA", [None] * 4),
        ("Volume (nL)", [0, 0, 31, 250], "VA", [None] * 4),
        ("Volume", [0, 0, 31, 250], "volume", [None] * 4),
        ("Volume", [1, 1, 2, 2], "VA", list("1122")),
    ],
)
def test_a_measured_volume_joins_no_scans(table, header, cells, label, volumes):
    rows = (f"{name}.png;{cell};{ord(name)}" for name, cell in zip("abcd", cells, strict=True))
    table.write_text("\n".join([f"image;{header};VA", *rows]), "utf-8")
    assert [case.volume for case in read_dataset(table, label, regression=True).cases] == volumes
