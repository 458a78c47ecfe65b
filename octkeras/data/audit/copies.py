"""Find copies of an image that were re-encoded, resized, mirrored, turned or changed in contrast.

Two healthy maculae, or two neighbouring slices, look alike in outline. Only a copy also repeats the grain, so a
signature holds nothing else: for each cell of a grid, the sign of the fine detail and whether it is strong.
"""

from collections.abc import Hashable, Iterable, Iterator

import cv2
import numpy as np

from ..prepare.statistics import percentiles

GRID = 64
PLANE_BYTES = GRID * GRID // 8
SIGNATURE_BYTES = 2 * PLANE_BYTES + 1  # signs, strong cells, and the image's shorter side up to 255
COPY = 0.9  # the likeness from which two images are kept on one side of a split
CERTAIN = 0.99  # the likeness from which different labels are a contradiction

_FLAT = 0.02  # grey levels; weaker detail is rounding
_MIN_OVERLAP = 0.4  # of the strong cells; a change of contrast makes others strong
_MIN_CELLS = 200
_HASH_BITS = 512
_HASH_DISTANCE = 0.33 * _HASH_BITS  # unrelated images differ in half of their bits
_SORTS = 256  # enough that a faint copy still meets its original among 100,000 images
_NEIGHBOURS = 3
_CHUNK = 2048
_REVERSED_BITS = np.packbits(np.unpackbits(np.arange(256, dtype=np.uint8)), bitorder="little")


def signature(pixels: np.ndarray) -> np.ndarray:
    """The signature of a uint8 image, grey or RGB."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if pixels.ndim == 3 else pixels
    fine = cv2.resize(grey.astype(np.float32), (2 * GRID, 2 * GRID), interpolation=cv2.INTER_AREA)
    cells = cv2.resize(cv2.GaussianBlur(fine, (0, 0), 0.8), (GRID, GRID), interpolation=cv2.INTER_AREA)
    curvature = np.array([-0.25, 0.5, -0.25], np.float32)  # along both axes, which cancels layers and shadows
    detail = cv2.sepFilter2D(cells, -1, curvature, curvature)
    strength = np.abs(detail)
    textured = strength[strength > _FLAT]
    strong = strength > (np.float32(*percentiles(textured, 40)) if textured.size else np.inf)
    planes = np.packbits([(detail > 0) & strong, strong])
    return np.append(planes, np.uint8(min(*grey.shape, 255)))


def likeness(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each row of two stacks of signatures: 1 for the same grain, any way up, and about 0 for another."""
    one, other = (stack[:, :-1].reshape(-1, 2, GRID, GRID // 8) for stack in (first, second))
    most = np.maximum(_cells(one[:, 1]), _cells(other[:, 1]))
    # A thumbnail has only outline and no grain, so it must match in nearly every cell or not at all.
    thumbnail = np.minimum(first[:, -1], second[:, -1]) < GRID
    evidence = np.maximum(most * np.where(thumbnail, 1, _MIN_OVERLAP), _MIN_CELLS)
    best = np.zeros(len(first))
    for view in _orientations(other):
        both = one[:, 1] & view[:, 1]
        shared, opposed = _cells(both), _cells((one[:, 0] ^ view[:, 0]) & both)
        best = np.maximum(best, (shared - 2 * opposed) / np.maximum(shared, evidence))
    return np.where(thumbnail & (best < CERTAIN), 0, best)


def find_copies(signatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From signatures to two arrays of numbers, which copies share: one for all copies, one for certain ones."""
    first_seen: dict[bytes, int] = {}
    textured = signatures[:, PLANE_BYTES:-1].max(axis=1, initial=0) > 0
    same = np.array(
        [first_seen.setdefault(row.tobytes(), n) if textured[n] else n for n, row in enumerate(signatures)], int
    )
    distinct = np.array(list(first_seen.values()), int)
    likely, certain = same, same
    for pairs in _candidates(signatures, distinct):
        pairs = pairs[certain[pairs[:, 0]] != certain[pairs[:, 1]]]
        chunks = np.split(pairs, range(_CHUNK, len(pairs), _CHUNK))
        scores = np.concatenate([likeness(signatures[chunk[:, 0]], signatures[chunk[:, 1]]) for chunk in chunks])
        likely, certain = joined(likely, pairs[scores >= COPY]), joined(certain, pairs[scores >= CERTAIN])
    return likely, certain


def copies_of(known: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Which of the `new` signatures are copies of a `known` one."""
    known, new = (np.asarray(stack, np.uint8).reshape(-1, SIGNATURE_BYTES) for stack in (known, new))
    numbers, _ = find_copies(np.concatenate([known, new]))
    return np.isin(numbers[len(known) :], numbers[: len(known)])


def pairs_by_key(keys_by_row: Iterable[Iterable[Hashable]]) -> np.ndarray:
    """Pairs of rows that tie each row to the first one with the same key."""
    first: dict[Hashable, int] = {}
    pairs = [(first.setdefault(key, row), row) for row, keys in enumerate(keys_by_row) for key in keys]
    return np.array([pair for pair in pairs if pair[0] != pair[1]], int).reshape(-1, 2)


def joined(numbers: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """From each row's set number, and pairs of rows to link, to the merged numbers. A set's is its first row."""
    pairs = numbers[pairs]
    if (pairs[:, 0] == pairs[:, 1]).all():
        return numbers
    from scipy.sparse import coo_array, csgraph  # slow to import, and not always needed

    links = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(len(numbers),) * 2)
    _, sets = csgraph.connected_components(links, directed=False)
    return np.unique(sets, return_index=True)[1][sets][numbers]


def _orientations(planes: np.ndarray) -> Iterator[np.ndarray]:
    """The eight ways to mirror and turn packed grids by quarters."""
    transposed = np.packbits(np.unpackbits(planes, axis=-1).swapaxes(-1, -2), axis=-1)
    for grids in (planes, transposed):
        for upright in (grids, grids[..., ::-1, :]):
            yield upright
            yield _REVERSED_BITS.take(upright[..., ::-1])


def _cells(planes: np.ndarray) -> np.ndarray:
    """How many bits are set in each plane."""
    return np.bitwise_count(np.ascontiguousarray(planes).view(np.uint64)).sum(axis=(1, 2), dtype=int)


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
    """Signs of random projections of each grid folded on its axes and its diagonal, which no turn changes."""
    half = GRID // 2
    planes = random.choice(np.array([-1, 1], np.float32), (half * half, _HASH_BITS))
    bits = np.empty((len(rows), _HASH_BITS), bool)
    for start in range(0, len(rows), _CHUNK):
        detail = _detail(signatures[rows[start : start + _CHUNK]])
        folded = (detail + detail[:, :, ::-1])[:, :, :half]
        folded = (folded + folded[:, ::-1])[:, :half]
        folded = folded + folded.swapaxes(1, 2)
        bits[start : start + _CHUNK] = folded.reshape(len(folded), -1).astype(np.float32) @ planes > 0
    return bits
