"""False alarms and recall of the copy search on a folder of real images.

python experiments/benchmarks/audit_copies.py FOLDER [--side 28] [--sample 100]
"""

import argparse
import io
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from octkeras.data.audit.copies import copies_of, find_copies, likeness, signature


def jpeg(image: Image.Image, quality: int) -> Image.Image:
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=quality)
    return Image.open(encoded)


def gamma(image: Image.Image, power: float) -> Image.Image:
    return image.point(lambda level: 255 * (level / 255) ** power)


CHANGES = {
    "JPEG quality 55": lambda image: jpeg(image, 55),
    "JPEG quality 30": lambda image: jpeg(image, 30),
    "half size": lambda image: jpeg(ImageOps.scale(image, 0.5), 85),
    "224 x 224": lambda image: jpeg(image.resize((224, 224)), 75),
    "mirrored": lambda image: jpeg(ImageOps.mirror(image), 75),
    "a quarter turn": lambda image: jpeg(image.transpose(Image.Transpose.ROTATE_90), 75),
    "contrast x 1.4": lambda image: jpeg(ImageEnhance.Contrast(image).enhance(1.4), 90),
    "gamma 0.6": lambda image: jpeg(gamma(image, 0.6), 90),
    "several": lambda image: jpeg(gamma(ImageOps.mirror(ImageOps.scale(image, 0.75)), 0.8), 70),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--side", type=int, help="shrink every image to a square first")
    parser.add_argument("--sample", type=int, default=100, help="how many images are altered")
    options = parser.parse_args()
    paths = sorted(path for path in options.folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg", ".png"))

    def load(path: Path) -> Image.Image:
        image = Image.open(path).convert("RGB")
        return image.resize((options.side, options.side)) if options.side else image

    known = np.array([signature(np.asarray(load(path))) for path in paths])
    print(f"{len(paths):,} images. Flagged as copies:")
    sets = defaultdict(list)
    for row, number in enumerate(find_copies(known)[0]):
        sets[number].append(row)
    for rows in sets.values():
        if len(rows) > 1:
            identical = len({paths[row].read_bytes() for row in rows}) == 1
            verdict = (
                "identical files" if identical else f"likeness {likeness(known[rows[:1]], known[rows[1:2]])[0]:.3f}"
            )
            print(" ", *(paths[row].stem for row in rows), verdict)
    sample = [load(paths[row]) for row in np.random.default_rng(0).permutation(len(paths))[: options.sample]]
    for name, change in CHANGES.items():
        found = copies_of(known, np.array([signature(np.asarray(change(image))) for image in sample]))
        print(f"{name}: found {found.sum()} of {len(found)}")


if __name__ == "__main__":
    main()
