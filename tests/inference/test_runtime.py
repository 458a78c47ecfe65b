from helpers import python

from octkeras.inference.runtime import write_runtime


def test_the_exported_copy_of_the_decisions_runs_outside_the_package(tmp_path):
    write_runtime(tmp_path)
    script = """
import sys, numpy as np
sys.modules["octkeras"] = None
sys.path.insert(0, sys.argv[1])
from oct_runtime.evaluation.decisions import Policy, verdicts
policy = Policy.from_json({"task": "classes", "classes": ["a", "b"]})
print(verdicts(policy, np.array([[0.2, 0.8]])).chosen.tolist())
"""
    assert python(script, tmp_path).strip() == "[[False, True]]"
