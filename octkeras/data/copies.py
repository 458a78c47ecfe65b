"""Find copies of an image that were re-encoded, resized, mirrored or changed in contrast.

Two healthy maculae, or two neighbouring slices, look alike in outline. Only a copy also repeats the grain, so a
signature holds nothing else: for each cell of a grid, the sign of the fine detail and whether it is strong.
"""

from collections.abc import Iterator

import cv2
import numpy as np

GRID = 64
PLANE_BYTES = GRID * GRID // 8
SIGNATURE_BYTES = 2 * PLANE_BYTES + 1  # signs, strong cells, and the image's shorter side up to 255
COPY = 0.9  # the likeness from which two images are kept on one side of a split
CERTAIN = 0.97  # the likeness from which different labels are a contradiction

_FLAT = 0.02  # grey levels; weaker detail is rounding
_HASH_BITS = 512
_HASH_DISTANCE = 0.33 * _HASH_BITS  # unrelated images differ in half of their bits
_SORTS = 96
_NEIGHBOURS = 3
_CHUNK = 4096


def signature(pixels: np.ndarray) -> np.ndarray:
    """The signature of a uint8 image, grey or RGB."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if pixels.ndim == 3 else pixels
    fine = cv2.resize(grey.astype(np.float32), (2 * GRID, 2 * GRID), interpolation=cv2.INTER_AREA)
    cells = cv2.resize(cv2.GaussianBlur(fine, (0, 0), 0.8), (GRID, GRID), interpolation=cv2.INTER_AREA)
    curvature = np.array([-0.25, 0.5, -0.25], np.float32)  # along both axes, which cancels layers and shadows
    detail = cv2.sepFilter2D(cells, -1, curvature, curvature)
    strength = np.abs(detail)
    textured = strength[strength > _FLAT]
    strong = strength > (np.quantile(textured, 0.4) if textured.size else np.inf)
    planes = np.packbits([(detail > 0) & strong, strong])
    return np.append(planes, np.uint8(min(*grey.shape, 255)))


def likeness(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each row of two stacks of signatures: 1 for the same grain, mirrored or not, and about 0 for another."""
    one, other = _detail(first), _detail(second)
    most = np.maximum(np.count_nonzero(one, axis=(1, 2)), np.count_nonzero(other, axis=(1, 2)))
    scores = []
    for view in (other, other[:, :, ::-1]):
        product = one * view
        shared = np.count_nonzero(product, axis=(1, 2))
        scores.append(product.sum(axis=(1, 2)) / np.maximum(shared, np.maximum(most * 0.4, 200)))
    return np.maximum(*scores)


def find_copies(signatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number each signature so that copies share a number: once for all copies, once for the certain ones."""
    first_seen: dict[bytes, int] = {}
    textured = signatures[:, PLANE_BYTES:-1].any(axis=1)
    same = np.array(
        [first_seen.setdefault(row.tobytes(), n) if textured[n] else n for n, row in enumerate(signatures)], int
    )
    distinct = np.array(list(first_seen.values()), int)
    likely, certain = same, same
    for pairs in _candidates(signatures, distinct):
        pairs = pairs[certain[pairs[:, 0]] != certain[pairs[:, 1]]]
        for start in range(0, len(pairs), _CHUNK):
            chunk = pairs[start : start + _CHUNK]
            scores = likeness(signatures[chunk[:, 0]], signatures[chunk[:, 1]])
            likely, certain = joined(likely, chunk[scores >= COPY]), joined(certain, chunk[scores >= CERTAIN])
    return likely, certain


def copies_of(known: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Which of the `new` signatures are copies of a `known` one."""
    known, new = (np.asarray(stack, np.uint8).reshape(-1, SIGNATURE_BYTES) for stack in (known, new))
    numbers, _ = find_copies(np.concatenate([known, new]))
    return np.isin(numbers[len(known) :], numbers[: len(known)])


def joined(numbers: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Merge the sets that `pairs` of rows link. A set's number is its first row."""
    if not len(pairs):
        return numbers
    from scipy.sparse import coo_array, csgraph

    links = coo_array((np.ones(len(pairs), bool), tuple(numbers[pairs].T)), shape=(len(numbers),) * 2)
    _, sets = csgraph.connected_components(links, directed=False)
    return np.unique(sets, return_index=True)[1][sets][numbers]


def _detail(signatures: np.ndarray) -> np.ndarray:
    """Grids of -1, 0 and 1."""
    planes = np.unpackbits(signatures[:, :-1], axis=1).view(np.int8).reshape(-1, 2, GRID, GRID)
    return 2 * planes[:, 0] - planes[:, 1]


def _candidates(signatures: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Pairs of `rows` worth comparing: neighbours when sorted by random bits of a locality-sensitive hash.

    A row meets a fixed number of others, so a crowd of look-alikes costs no more than any other images.
    """
    if len(rows) < 2:
        return
    random = np.random.RandomState(0)  # unlike Generator, its stream is the same in every NumPy
    bits = _hashes(signatures, rows, random)
    words = np.packbits(bits, axis=1).view(np.uint64)
    for _ in range(_SORTS):
        keys = np.packbits(bits.take(random.permutation(_HASH_BITS)[:32], axis=1), axis=1).view(">u4")[:, 0]
        order = np.argsort(keys.astype(np.uint32), kind="stable")
        ordered = words[order]
        for step in range(1, _NEIGHBOURS + 1):
            near = np.flatnonzero(np.bitwise_count(ordered[:-step] ^ ordered[step:]).sum(axis=1) < _HASH_DISTANCE)
            yield rows[np.column_stack([order[near], order[near + step]])]


def _hashes(signatures: np.ndarray, rows: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """Signs of random projections of each grid folded on its middle, which mirroring does not change."""
    planes = random.choice(np.array([-1, 1], np.float32), (GRID * GRID // 2, _HASH_BITS))
    bits = np.empty((len(rows), _HASH_BITS), bool)
    for start in range(0, len(rows), _CHUNK):
        detail = _detail(signatures[rows[start : start + _CHUNK]])
        folded = (detail + detail[:, :, ::-1])[:, :, : GRID // 2]
        bits[start : start + _CHUNK] = folded.reshape(len(folded), -1).astype(np.float32) @ planes > 0
    return bits
