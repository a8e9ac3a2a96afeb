"""Find the images that are copies of each other: recompressed, resized, mirrored or turned.

Each image is reduced to a sketch, the low frequencies of its cosine transform. Mirroring an image
changes their signs and transposing it reorders them, so one sketch serves all eight orientations.
"""

from collections.abc import Iterator

import numpy as np
from PIL import Image
from tqdm import tqdm

LIKENESS = 0.94
"""The least correlation between the patterns of two copies."""

_SIDE, _GRAY_SIDE, _COLOUR_SIDE = 32, 16, 4
_GRAY = _GRAY_SIDE**2
_KNEE = 4  # frequencies weaker than this are mostly the noise of compression
_BRIGHTER, _TINTED = 3, 5  # the most levels, of 255, by which copies differ in the mean and in hue
_TILE = 1024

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


def sketch(image: Image.Image) -> np.ndarray:
    """Of a whole RGB image, so that neither the stored size nor its crop matters."""
    small = image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, reducing_gap=4)
    planes = (np.asarray(small, "f4") @ _YCBCR.T).transpose(2, 0, 1)
    return (_COSINES @ planes @ _COSINES.T)[_KEPT]


def near_copies(sketches: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Enough pairs of `rows` to connect each set of copies, as an array of PAIR."""
    found = [_confirmed(sketches, pairs) for pairs in _candidates(sketches, rows)]
    return np.concatenate([np.empty(0, PAIR), *found])


def _pattern(sketches: np.ndarray) -> np.ndarray:
    """Unit vectors, or 0 for a blank image, in which fine detail counts nearly as much as outline.

    Different digits, or shirts on one floor, share their outline. Only copies share the detail.
    """
    pattern = np.arcsinh(sketches[:, :_GRAY].astype("f4") / _KNEE)
    pattern[:, 0] = 0
    return pattern / np.maximum(np.linalg.norm(pattern, axis=1, keepdims=True), 1)


def _unoriented(sketches: np.ndarray) -> np.ndarray:
    """Vectors whose product is at least that of the patterns, in whichever orientation."""
    energy = _pattern(sketches) ** 2
    down, across = _DOWN[:_GRAY], _ACROSS[:_GRAY]
    return np.sqrt(energy + energy[:, _TRANSPOSED[:_GRAY]] * (down != across))[:, down <= across]


def _candidates(sketches: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """For each image, its best match in each tile of slightly darker ones.

    One match a tile connects even a huge set of copies, without listing all of its pairs.
    """
    rows = rows[np.argsort(sketches[rows, 0], kind="stable")]
    brightness = sketches[rows, 0].astype("f4") / _SIDE
    starts = range(0, len(rows), _TILE)
    tiles = [_unoriented(sketches[rows[start : start + _TILE]]) for start in starts]
    for start in tqdm(starts, "Looking for copies", leave=False, disable=None, delay=1):
        darkest = int(np.searchsorted(brightness, brightness[start] - _BRIGHTER))
        for other in starts[darkest // _TILE : start // _TILE + 1]:
            products = tiles[start // _TILE] @ tiles[other // _TILE].T
            if other == start:
                products = np.tril(products, -1)
            best = products.argmax(1)
            (close,) = np.nonzero(products[np.arange(len(best)), best] >= LIKENESS)
            yield np.stack([rows[start + close], rows[other + best[close]]], 1)


def _confirmed(sketches: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    first, second = sketches[pairs.T].astype("f4")
    one, other = _pattern(first), _pattern(second)
    likeness = np.hstack(
        [(one * both) @ _MIRRORED[:, :_GRAY].T for both in (other, other[:, _TRANSPOSED[:_GRAY]])]
    )
    alike = likeness.max(1) >= LIKENESS
    pairs, first, second, likeness = pairs[alike], first[alike], second[alike], likeness[alike]
    transposed, mirrored = np.divmod(likeness.argmax(1), len(_MIRRORED))
    second = np.where(transposed[:, None], second[:, _TRANSPOSED], second) * _MIRRORED[mirrored]
    found = np.empty(len(pairs), PAIR)
    found["rows"], found["likeness"] = pairs, likeness.max(1)
    return found[_same_tones(first, second)]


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
