"""Teach `retina-small` on a folder of scans: python -m experiments.retina_small.distil SCANS OUT

SCANS holds class folders, one of them healthy. The same command continues from OUT's last checkpoint.
"""

import argparse
import json
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from safetensors.numpy import save_file

from octkeras.models.backbones.backbone import TIMM_KERNEL_AXES, TIMM_VARIABLES
from octkeras.models.backbones.normalization import NORMALIZATIONS, is_normalizing
from octkeras.models.weights import fetch_weights
from octkeras.recipe import load_recipe
from octkeras.support import files
from octkeras.support.threads import CORES

from .views import PHANTOMS, Pool

if TYPE_CHECKING:  # the processes that draw the views must not start Keras
    import keras

    from .answers import Answers

_pool: Pool  # of a process that draws views


def _start_drawing(pool: Pool) -> None:
    global _pool
    _pool = pool


def _pixels(seed: int, number: int) -> np.ndarray:
    return _pool.view(seed, number)["pixels"]


def _draw(seed: int, step: int, size: int, views: int) -> dict[str, np.ndarray]:
    return _pool.batch(seed, step, size, views)


def batches(workers: ProcessPoolExecutor, steps: range, options: argparse.Namespace) -> Iterator[dict[str, np.ndarray]]:
    """The batches of these steps, drawn a little ahead."""
    waiting: deque[Any] = deque()
    for step in steps:
        waiting.append(workers.submit(_draw, options.seed, step, options.batch_size, options.views))
        if len(waiting) > 2 * options.workers:
            yield waiting.popleft().result()
    yield from (batch.result() for batch in waiting)


def branch_of(backbone: str, seed: int, weights: str = "default") -> "keras.Model":
    """The default recipe's branch, on another backbone."""
    from octkeras.models.builders import build_branch

    branch = load_recipe("default").branches[0].model_copy(update={"backbone": backbone, "weights": weights})
    return build_branch(branch, backbone, fetch_weights(branch), seed)


def untaught_student(seed: int) -> "keras.Model":
    """`retina-small` with MobileNetV3's weights from ImageNet, and random ones in its taps."""
    student = branch_of("retina-small", seed, "none")
    for layer in branch_of("mobilenetv3", seed).layers:
        if layer.weights:
            student.get_layer(layer.name).set_weights(layer.get_weights())
    return student


def save_as_timm(student: "keras.Model", path: Path) -> None:
    """Write the weights in timm's layout, with the config.json that `--weights` asks for. Kernels are float16."""
    tensors = {}
    for layer in student.layers:
        for variable in () if is_normalizing(layer) else layer.weights:
            array = variable.numpy()
            if array.ndim > 1:
                array = array.transpose(np.argsort(TIMM_KERNEL_AXES[type(layer).__name__])).astype(np.float16)
            tensors[f"{layer.name}.{TIMM_VARIABLES[variable.name]}"] = np.ascontiguousarray(array)
    with files.atomic_path(path) as temporary:
        save_file(tensors, temporary)
    mean, deviation = (np.array(NORMALIZATIONS["imagenet"]) / 255).tolist()
    config = {"architecture": "retina_small", "mean": mean, "std": deviation}
    files.write(path.with_suffix(".json"), json.dumps(config).encode())


def answers_of(name: str, workers: ProcessPoolExecutor, options: argparse.Namespace) -> "Answers":
    """A teacher's answers to all the views. Those that OUT lacks are computed."""
    from .answers import Answers, ask

    def pixels_of(numbers: range) -> np.ndarray:
        return np.stack(list(workers.map(partial(_pixels, options.seed), numbers, chunksize=16)))

    print(f"Asking {name} about {options.views:,} views", flush=True)
    teacher, folder = branch_of(name, options.seed), options.out / "answers" / name
    ask(teacher, folder, options.views, pixels_of)
    return Answers(folder, teacher.output.shape[-1])


def teach(student: "keras.Model", workers: ProcessPoolExecutor, options: argparse.Namespace) -> None:
    """Fit the student, with a checkpoint after each epoch."""
    import keras

    from .answers import with_answers
    from .lesson import Lesson

    teachers = [answers_of(name, workers, options) for name in options.teachers]
    steps = options.views // options.batch_size
    total = options.epochs * steps
    example = with_answers(next(batches(workers, range(1), options)), teachers)
    lesson = Lesson(student, example["maps"].shape[-1])
    rate = keras.optimizers.schedules.CosineDecay(0.0, total - total // 25, 0.003, "rate", options.rate, total // 25)
    optimizer = keras.optimizers.AdamW(rate, weight_decay=0.02)
    optimizer.exclude_from_weight_decay(var_names=["bias", "beta", "gamma"])
    lesson.compile(optimizer)
    lesson.compute_output_spec(keras.tree.map_structure(_symbolic, example))
    optimizer.build(lesson.trainable_variables)
    state = lesson.weights + optimizer.variables
    checkpoint = options.out / "checkpoint.npz"
    if checkpoint.exists():
        with np.load(checkpoint) as arrays:
            for variable, array in zip(state, arrays.values(), strict=True):
                variable.assign(array)

    def save(*_: Any) -> None:
        with files.atomic_path(checkpoint) as temporary, temporary.open("wb") as file:
            np.savez(file, *(variable.numpy() for variable in state))

    done = int(optimizer.iterations.numpy())
    if done < total:
        lesson.fit(
            ((with_answers(batch, teachers),) for batch in batches(workers, range(done, total), options)),
            initial_epoch=done // steps,
            epochs=options.epochs,
            steps_per_epoch=steps,
            shuffle=False,
            callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=save)],
            verbose=2,
        )


def _symbolic(array: np.ndarray) -> Any:
    import keras

    return keras.KerasTensor(array.shape, array.dtype.name)


def parsed(words: Sequence[str] | None) -> argparse.Namespace:
    """The command line's options. They must be those that OUT was begun with."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--prepared", action="store_true", help="the scans are flattened and cropped already")
    parser.add_argument("--teachers", nargs="+", default=["densenet121", "convnext-tiny", "dinov2-small"])
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--views", type=int, default=6400, help="that the teachers answer; each takes 0.5 MB of OUT")
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--rate", type=float, default=3e-3)
    parser.add_argument("--phantoms", type=int, default=PHANTOMS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--precision", default="float32", choices=["float32", "mixed_bfloat16"])
    parser.add_argument("--workers", type=int, default=max(CORES // 2, 1), help="processes that draw the views")
    options = parser.parse_args(words)
    request = {name: value for name, value in vars(options).items() if name not in ("out", "precision", "workers")}
    text, record = json.dumps(request, default=str, indent=1), options.out / "request.json"
    if record.exists() and record.read_text() != text:
        parser.error(f"'{options.out}' was begun with the options in '{record}'. Give those, or another folder.")
    files.write(record, text.encode())
    return options


def main(words: Sequence[str] | None = None) -> None:
    options = parsed(words)
    cv2.setNumThreads(0)  # a forked process would wait for threads that it has not got
    pool = Pool.of(options.scans, options.prepared, options.phantoms)
    with ProcessPoolExecutor(options.workers, initializer=_start_drawing, initargs=(pool,)) as workers:
        workers.submit(int).result()  # they start now, since forking is unsafe once Keras has threads
        import keras

        keras.utils.set_random_seed(options.seed)
        keras.config.set_dtype_policy(options.precision)
        student = untaught_student(options.seed)
        teach(student, workers, options)
    save_as_timm(student, options.out / "retina-small.safetensors")
    print(f"Try it with: --backbone retina-small --weights {options.out / 'retina-small.safetensors'}")


if __name__ == "__main__":
    main()
