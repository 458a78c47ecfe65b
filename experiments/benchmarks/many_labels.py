"""What the defaults for many labels gain or cost, on one test split. The same command continues it."""

import argparse
import json
from contextlib import ExitStack
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import numpy as np
from five_tasks import fitted_and_tested

from octkeras.evaluation.gain import paired_gain
from octkeras.support import files
from octkeras.support.sampling import sample

RANK, FEW = "octkeras.training.solvers.probe.MAX_RANK", "octkeras.engine.plan.growth.FEW_CASES"
# A command, its settings, and the constants that are changed for it. Each is compared with the first.
VARIANTS = {
    "train": ("train", {}, {}),
    "rank-512": ("train", {}, {RANK: 512}),
    "any-rank": ("train", {}, {RANK: 10**6}),
    "one-view": ("train", {"augment.views": 1}, {}),
    "tune": ("tune", {}, {}),
    "tune-as-for-few": ("tune", {}, {FEW: 10**6}),
    "finetune": ("finetune", {"stages.last.trainable": "all"}, {}),
    "finetune-32": ("finetune", {"stages.last": {"trainable": "all", "batch_size": 32, "learning_rate": 4.24e-4}}, {}),
}


def tested(name, labels, options):
    """The job of one variant with so many labels, and its test probabilities by case."""
    command, settings, constants = VARIANTS[name]
    module, size = import_module(f"octkeras.commands.{command}"), options.size and {"branches.0.size": options.size}
    plan = module.plan

    def with_fewer_labels(*arguments):
        job = plan(*arguments)
        split = job.split
        validation = sample(split.validation, round(labels * 0.2))
        return replace(
            job, split=replace(split, train=sample(split.train, labels - len(validation)), validation=validation)
        )

    with ExitStack() as patches:
        for target, value in constants.items():
            patches.enter_context(patch(target, value))
        with patch.object(module, "plan", with_fewer_labels), patch.object(module, "launch", lambda job, _: job):
            given = {"prepare": [], "split.test": 0.2, "split.validation": 0.16, **settings, **dict(size)}
            job = getattr(module, command)(options.data, backbone=options.backbone, settings=given)
        path = options.out / "-".join(map(str, [options.backbone, *options.size, labels, name])) / "result.json"
        if not path.exists():
            files.write(path, json.dumps(fitted_and_tested(job, path.parent)).encode())
    return job, json.loads(path.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="class folders of 3,750 or more scans that are prepared already")
    parser.add_argument("out", type=Path, help="where the results are kept")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS)[:6])
    parser.add_argument("--labels", nargs="+", type=int, default=[300, 1000, 3000])
    parser.add_argument("--backbone", default="densenet201")
    parser.add_argument("--size", nargs=2, type=int, default=[], metavar=("HEIGHT", "WIDTH"), help="of its input")
    options = parser.parse_args()
    print("| labels | variant | accuracy | log-loss | gain in it (95%) | CPU seconds |")
    for labels in options.labels:
        first = None
        for name in options.variants:
            job, result = tested(name, labels, options)
            cases, groups = job.split.test, job.inputs.audit.groups
            targets, given = job.dataset.targets(cases), np.array([result["probabilities"][case.id] for case in cases])
            losses, accuracy = -np.log((given * targets).sum(axis=1)), np.mean(given.argmax(1) == targets.argmax(1))
            first = losses if first is None else first
            gain = paired_gain(losses, first, np.ones(len(cases)), [groups[case.id] for case in cases])
            figures = f"{accuracy:.1%} | {losses.mean():.4f} | {gain.value:+.4f} ± {1.96 * gain.standard_error:.4f}"
            print(f"| {labels:,} | {name} | {figures} | {result['cpu_seconds']:.0f} |", flush=True)


if __name__ == "__main__":
    main()
