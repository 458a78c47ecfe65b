import numpy as np
import pytest

from octkeras import UserError
from octkeras.evaluation.decisions import Policy
from octkeras.inference import export_check
from octkeras.tasks.classes import Classes


@pytest.mark.parametrize("start", [0.49, 0.19])
def test_small_moves_may_change_few_predictions_or_screening_results(start):
    policy = Policy(Classes(("DME", "NORMAL")), positive=["DME"], screening_threshold=0.2)
    before = np.tile([start, 1 - start], (200, 1))
    after = before.copy()
    after[:2] += [0.02, -0.02]
    assert export_check._changed_answers(policy, before, after, "int8") == 2
    after[2] += [0.02, -0.02]
    with pytest.raises(UserError, match="in 3 of 200 answers"):
        export_check._changed_answers(policy, before, after, "int8")
