"""Time and peak memory of a whole run, at two sizes of generated data."""

import argparse
import tempfile
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np
from speed import OURS, timed

SIDE = 64


def write_images(folder, count):
    """Smooth random pictures of four classes, which differ in the brightness of one band; five a patient."""
    random = np.random.default_rng(0)
    for number in range(count):
        label = number // 5 * 7919 % 10007 % 4
        pixels = cv2.resize(random.integers(0, 200, (16, 16), np.uint8), (SIDE, SIDE))
        pixels[16 * label : 16 * label + 3] += 50
        (folder / "ABCD"[label]).mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(folder / "ABCD"[label] / f"{'ABCD'[label]}-{number // 5}-{number % 5}.png"), pixels)


def save_backbone(path):
    import keras

    x = pixels = keras.Input((SIDE, SIDE, 1))
    x = keras.layers.Rescaling(1 / 128, -1)(x)
    for filters in (16, 32, 64, 256):
        x = keras.layers.Conv2D(filters, 3, 2, "same", activation="relu")(x)
    keras.Model(pixels, x).save(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs=2, default=(10_000, 100_000))
    sizes, seconds = parser.parse_args().images, {}
    for count in sizes:
        with tempfile.TemporaryDirectory() as temporary:
            work = Path(temporary)
            write_images(work / "data", count)
            with get_context("spawn").Pool(1) as other:  # a run's peak would include the Keras that it inherits
                other.apply(save_backbone, [work / "small.keras"])
            places = "--backbone", work / "small.keras", "--out", work / "run", "--cache-dir", work
            seconds[count], memory = timed(*OURS, "tune", work / "data", *places, "--trials", 2, "--epochs", 2)
            print(f"{count:>8,} images: {seconds[count]:4.0f} s, {memory:.2f} GB", flush=True)
    print(f"{sizes[1] / sizes[0]:.0f}x the images take {seconds[sizes[1]] / seconds[sizes[0]]:.1f}x the time")


if __name__ == "__main__":
    main()
