import pytest

from octkeras.evaluation.healthy import inferred_healthy, stated_healthy


@pytest.mark.parametrize(
    ("classes", "healthy"),
    [
        ("CNV,NORMAL", "NORMAL"),
        ("Healthy_eyes,AMD", "Healthy_eyes"),
        ("Normal,non-exudative AMD,exudative AMD", "Normal"),
        ("no DME,DME", "no DME"),
        ("No_DR,Mild_DR,non-proliferative DR", "No_DR"),
        ("negative,positive", "negative"),
        ("non-exudative AMD,exudative AMD", None),
        ("non-proliferative DR,proliferative DR", None),
        ("no DME,DME,CNV", None),
        ("no DR,DRUSEN", None),
        ("normal tension glaucoma,abnormal", None),
        ("normal,control,AMD", None),
        ("Sano,Enfermo", None),
        ("0,1", None),
        ("no,yes", None),
        ("AMD,DME,NO", None),
    ],
)
def test_only_a_certain_name_is_taken_as_healthy(classes, healthy):
    assert inferred_healthy(classes.split(",")) == healthy


def test_a_class_called_none_can_be_named():
    assert [stated_healthy("none", classes) for classes in (["None", "mild"], ["mild", "severe"])] == ["None", ""]
