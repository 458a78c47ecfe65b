import numpy as np
import pytest
from generated_predictions import fitted_policy, generated, task_of

from octkeras.evaluation.decisions import Policy
from octkeras.evaluation.merging import merge_classes, merge_policy
from octkeras.support.errors import UserError


@pytest.mark.parametrize(("multilabel", "combine"), [(False, np.add), (True, np.maximum)])
def test_merged_classes_combine_their_probabilities(multilabel, combine):
    predictions, mapping = generated(multilabel=multilabel), {"CNV": "AMD", "DRUSEN": "AMD"}
    merged, own = merge_classes(predictions, mapping), predictions.probabilities
    assert merged.classes == ("AMD", "DME", "NORMAL")
    assert merged.probabilities[:, 0] == pytest.approx(combine(own[:, 0], own[:, 2]))
    kept = merge_policy(fitted_policy(predictions, ["CNV", "DRUSEN"]), mapping)
    assert kept.task == merged.task and kept.positive == ["AMD"] and kept.screening_threshold
    assert merge_policy(fitted_policy(predictions, ["CNV"]), mapping).screening_threshold is None
    with pytest.raises(UserError, match="class of the model"):
        merge_classes(predictions, {"AMD": "CNV"})


def test_a_merge_carries_the_healthy_class_even_where_screening_ends():
    policy = Policy(task_of("abc"), positive=["a"], screening_threshold=0.3, healthy="c")
    assert merge_policy(policy, {"a": "x", "b": "x", "c": "y"}).healthy == "y"
