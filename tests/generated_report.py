"""The content of a report, with no training behind it."""

import io
from dataclasses import replace

import numpy as np
from generated_predictions import generated
from PIL import Image

from octkeras.data.dataset import Omission
from octkeras.evaluation.metrics import score
from octkeras.evaluation.operating import fit_policy
from octkeras.recipe import Recipe
from octkeras.runs.content import Mistake, RunContent

READ = [{"fact": "patients", "kind": "file names", "detail": "file names", "images": 840, "example": "P1.png -> P1"}]


def bare_content(test, policy=None, **record):
    policy = policy or fit_policy(test)
    required = {
        "format": 1,
        "command": "train",
        "synthetic": False,
        "leaking": False,
        "pseudonymized": False,
        "classes": list(test.classes),
        "multilabel": test.multilabel,
        "data": {
            "path": "/data/clinic",
            "fingerprint": "3fa9" * 16,
            "images": 840,
            "patients": 280,
            "read": READ,
            "notes": [],
        },
    }
    return RunContent(required | record, Recipe(), {"test": score(test, policy)}, test, policy)


def generated_trials(count=20):
    """The learning rate decides the score; the width has no effect."""
    random = np.random.default_rng(0)
    return [
        {
            "trial": number + 1,
            "head.units": int(random.choice([64, 256])),
            "stages.last.learning_rate": (rate := float(10 ** random.uniform(-5, -2))),
            "score": float(0.2 - 0.2 * (np.log10(rate) + 2) + random.uniform(0, 0.1)),
            "accuracy": 0.9,
            "epochs": 12,
            "seconds": 1.5,
            "status": "ok",
        }
        for number in range(count)
    ]


def full_content(**options):
    test, validation = generated(**options), generated(**options, seed=1)
    first, second = test.classes[:2]
    policy = fit_policy(validation, [first, second])
    content = bare_content(
        test,
        policy,
        command="tune",
        synthetic=True,
        findings=[
            {"kind": "shortcut", "message": f"Image size nearly gives away {first}.", "images": []},
            {"kind": "duplicate", "message": "500 images are copies.", "images": [f"{first}/{n}" for n in range(500)]},
        ],
        weights=[{"backbone": "densenet201", "source": "timm/densenet201.tv_in1k", "sha256": "0c" * 32}],
        versions={"keras": "3.13"},
        timings={"features": 41.2, "search": 30.5},
        parameters={"trainable": 7684, "total": 18329668},
        temperature=1.21,
        validation="held-out",
        search={"trials": 20, "settings": {"head.units": [64, 256]}, "best": {"head.units": 64}},
    )
    jpeg = io.BytesIO()
    Image.linear_gradient("L").resize((200, 130)).save(jpeg, "JPEG")
    return replace(
        content,
        metrics={"test": score(test, policy, ["site"]), "validation": score(validation, policy)},
        split=[
            {"image": case.id, "patient": part + case.patient, "label": "|".join(case.labels), "split": part}
            for part in ("train", "validation", "test")
            for case in test.cases
        ],
        history=[
            {"stage": 0, "epoch": n, "loss": 1 / n, "val_loss": 0.2 + 1 / n, "val_accuracy": 0.92 - 0.3 / n}
            for n in range(1, 13)
        ],
        trials=generated_trials(),
        omitted=[Omission(f"{first}/broken.png", "unreadable", "The file is cut short.")],
        mistakes=[Mistake(f"{first}/7.png", first, second, 0.97, [jpeg.getvalue()] * 2)] * 2,
    )
