"""Find the images that are copies of each other: recompressed, resized, mirrored or turned.

Each image is reduced to a sketch, the low frequencies of its cosine transform. Mirroring an image
changes their signs and transposing it reorders them, so one sketch serves all eight orientations.
"""

from collections.abc import Iterator

import numpy as np
from PIL import Image
from scipy.sparse import coo_array, csgraph
from tqdm import tqdm
from usearch.index import Index

LIKENESS = 0.94
"""The least correlation between the patterns of two copies."""

_SIDE, _GRAY_SIDE, _COLOUR_SIDE = 32, 16, 4
_GRAY = _GRAY_SIDE**2
_KNEE = 4  # frequencies weaker than this are mostly the noise of compression
_BRIGHTER, _TINTED = 3, 5  # the most levels, of 255, by which copies differ in the mean and in hue
_TILE, _NEIGHBOURS = 1024, 4
_TONE_WEIGHT = 0.03  # of a level, beside a pattern of length 1
_FARTHEST_COPY = 2 * (1 - LIKENESS) + _TONE_WEIGHT**2 * (_BRIGHTER**2 + _TINTED**2)
_ALIKE, _CROWD = 0.8, 8  # more than so many images, so well correlated, share a background
_SPOT, _SPOT_TO_NOISE = 1.5, 6  # levels, and multiples of the median difference, that noise reaches

_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], "f4")
_COSINES = np.cos(np.outer(range(_GRAY_SIDE), np.arange(_SIDE) + 0.5) * np.pi / _SIDE)
_COSINES = (_COSINES / np.linalg.norm(_COSINES, axis=1, keepdims=True)).astype("f4")
_KEPT = np.ones((3, _GRAY_SIDE, _GRAY_SIDE), bool)
_KEPT[1:, _COLOUR_SIDE:] = _KEPT[1:, :, _COLOUR_SIDE:] = False
_CHANNEL, _DOWN, _ACROSS = np.nonzero(_KEPT)
_TRANSPOSED = np.lexsort((_DOWN, _ACROSS, _CHANNEL))
_MIRRORED = np.array([(-1) ** odd for odd in (0 * _DOWN, _DOWN, _ACROSS, _DOWN + _ACROSS)], "f4")

SKETCH = np.dtype((np.float16, len(_CHANNEL)))
PAIR = np.dtype([("rows", np.int32, 2), ("likeness", np.float32)])
_COMPARED = np.dtype([("pair", PAIR), ("copy", bool), ("spot", bool)])
_Neighbours = tuple[np.ndarray, np.ndarray]
"""Pairs of rows, and the squared distances of their points."""


def sketch(image: Image.Image) -> np.ndarray:
    """Of a whole RGB image, so that neither the stored size nor its crop matters."""
    small = image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, reducing_gap=4)
    planes = (np.asarray(small, "f4") @ _YCBCR.T).transpose(2, 0, 1)
    return (_COSINES @ planes @ _COSINES.T)[_KEPT]


def near_copies(sketches: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Enough pairs of `rows` to connect each set of copies, as an array of PAIR.

    Two images that differ in one spot are a photo and its copy with a watermark. Among many that
    look alike, the rest is a background, which is no evidence, and the spot is their subject.
    """
    found, farther = [np.empty(0, _COMPARED)], []
    for pairs, distances in _candidates(sketches, rows):
        found.append(_compared(sketches, pairs[distances <= _FARTHEST_COPY]))
        farther.append(pairs[distances > _FARTHEST_COPY])
    # Those that are too far apart to be copies can still show a crowd.
    doubtful = np.zeros(len(sketches), bool)
    for part in found:
        doubtful[part["pair"]["rows"][part["copy"] & part["spot"]]] = True
    found += [_compared(sketches, pairs[doubtful[pairs].any(1)]) for pairs in farther]
    alike = np.concatenate(found)
    one, other = alike["pair"]["rows"].T
    graph = coo_array((np.ones(len(alike), bool), (one, other)), shape=(len(sketches),) * 2)
    crowds = csgraph.connected_components(graph, directed=False)[1]
    crowded = np.bincount(crowds)[crowds[one]] > _CROWD
    return alike["pair"][alike["copy"] & ~(alike["spot"] & crowded)]


def _pattern(sketches: np.ndarray) -> np.ndarray:
    """Unit vectors, or 0 for a blank image, in which fine detail counts nearly as much as outline.

    Different digits, or shirts on one floor, share their outline. Only copies share the detail.
    """
    scaled = sketches[:, :_GRAY].astype("f4") / _KNEE
    # This is arcsinh, whose own function is not vectorised.
    pattern = np.copysign(np.log(abs(scaled) + np.sqrt(scaled**2 + 1)), scaled)
    pattern[:, 0] = 0
    return pattern / np.maximum(np.linalg.norm(pattern, axis=1, keepdims=True), 1)


def _unoriented(sketches: np.ndarray) -> np.ndarray:
    """Points that lie no farther apart than the patterns and tones do, in whichever orientation."""
    energy = _pattern(sketches) ** 2
    down, across = _DOWN[:_GRAY], _ACROSS[:_GRAY]
    detail = np.sqrt(energy + energy[:, _TRANSPOSED[:_GRAY]] * (down != across))[:, down <= across]
    tones = sketches[:, _DOWN + _ACROSS == 0].astype("f4") / _SIDE - np.array([128, 0, 0], "f4")
    return np.ascontiguousarray(np.hstack([detail, _TONE_WEIGHT * tones]))


def _candidates(sketches: np.ndarray, rows: np.ndarray) -> Iterator[_Neighbours]:
    """For each image, its nearest earlier ones in its own tile, and by an index in all others.

    That connects even a huge set of copies, without listing all of its pairs.
    """
    width = _unoriented(sketches[:0]).shape[1]
    index = Index(ndim=width, metric="l2sq", dtype="f16", expansion_add=64, expansion_search=96)
    starts = range(0, len(rows), _TILE)
    for start in tqdm(starts, "Looking for copies", leave=False, disable=None, delay=1):
        tile = rows[start : start + _TILE]
        points = _unoriented(sketches[tile])
        lengths = np.vecdot(points, points)
        distances = lengths[:, None] + lengths - 2 * points @ points.T
        distances[np.triu_indices(len(tile))] = np.inf
        nearest = distances.argpartition(min(_NEIGHBOURS, len(tile) - 1))[:, :_NEIGHBOURS]
        yield _close(tile, tile[nearest], np.take_along_axis(distances, nearest, 1))
        if start:
            # One thread, since the index, and so the units, would depend on the threads' timing.
            found = index.search(points, _NEIGHBOURS, threads=1)
            yield _close(tile, *np.atleast_2d(found.keys, found.distances))
        index.add(tile, points, threads=1)


def _close(rows: np.ndarray, others: np.ndarray, distances: np.ndarray) -> _Neighbours:
    close = np.nonzero(distances <= 2 * (1 - _ALIKE))
    return np.stack([rows[close[0]], others[close].astype("i8")], 1).astype("i4"), distances[close]


def _compared(sketches: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """The pairs that look alike, each in its best orientation."""
    first, second = sketches[pairs.T].astype("f4")
    one, other = _pattern(first), _pattern(second)
    likeness = np.hstack(
        [(one * both) @ _MIRRORED[:, :_GRAY].T for both in (other, other[:, _TRANSPOSED[:_GRAY]])]
    )
    alike = likeness.max(1) >= _ALIKE
    pairs, first, second, likeness = pairs[alike], first[alike], second[alike], likeness[alike]
    transposed, mirrored = np.divmod(likeness.argmax(1), len(_MIRRORED))
    second = np.where(transposed[:, None], second[:, _TRANSPOSED], second) * _MIRRORED[mirrored]
    found = np.empty(len(pairs), _COMPARED)
    found["pair"]["rows"], found["pair"]["likeness"] = pairs, likeness.max(1)
    found["copy"] = (likeness.max(1) >= LIKENESS) & _same_tones(first, second)
    found["spot"] = _has_spot(first - second)
    return found


def _same_tones(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One shape in other colours, or in steps of brightness, is no chain of copies.

    A copy differs by noise, so little of the difference is a change of brightness and contrast.
    """
    change = (first - second) / _SIDE  # whose norm is the pixels' root mean square
    shape = (first + second)[:, 1:_GRAY]
    contrast = np.vecdot(change[:, 1:_GRAY], shape) / np.linalg.norm(shape, axis=1)
    tone = np.hypot(change[:, 0], contrast)
    noise = np.sqrt(np.maximum((change[:, :_GRAY] ** 2).sum(1) - tone**2, 0))
    tint = np.linalg.norm(change[:, _GRAY:], axis=1)
    return (abs(change[:, 0]) <= _BRIGHTER) & (tone <= 0.25 + 1.5 * noise) & (tint <= _TINTED)


def _has_spot(change: np.ndarray) -> np.ndarray:
    """Whether a difference of sketches, as an image, is far larger in one place than in most."""
    planes = change[:, :_GRAY].reshape(-1, _GRAY_SIDE, _GRAY_SIDE)
    levels = abs(_COSINES.T @ planes @ _COSINES).reshape(-1, _SIDE**2)
    return levels.max(1) > _SPOT + _SPOT_TO_NOISE * np.median(levels[:, ::7], axis=1)
