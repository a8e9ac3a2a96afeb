"""Finding the images that are copies of each other: equal, recompressed, resized or mirrored.

Exact copies have the same pixel digest. For near copies, each image is reduced to a *sketch*, the
low frequencies of its discrete cosine transform. Mirroring an image changes their signs, and
transposing it reorders them, so one sketch serves all eight orientations. A nearest-neighbour
search proposes pairs, and a pair is a copy if its *patterns* (the compressed gray frequencies)
correlate and its *tones* (brightness, contrast and colour) agree.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from PIL import Image
from tqdm import tqdm

from pacssl.config.data_settings import DataSettings
from pacssl.data.image_table import ImageTable, first_equal
from pacssl.utils.text import format_list

MIN_COPY_CORRELATION = 0.94
"""The least correlation between the patterns of two copies."""
MAX_SAMPLES, MAX_SAMPLE_SIZE = 8, 4
"""How many sets of copies are shown to the user, and how many images of each."""

_MAX_BRIGHTNESS_CHANGE, _MAX_TINT = 3, 5  # between copies, in levels of 255
_NOISE_AMPLITUDE = 4  # weaker frequencies are mostly the noise of compression
# If more than 8 images correlate by 0.8, they share a background, as under a fixed camera.
_MAX_LOOKALIKES, _MIN_LOOKALIKE_CORRELATION = 8, 0.8
# Noise changes no place by more than this many levels, plus this multiple of the median change.
_SPOT_LEVELS, _SPOT_TO_NOISE = 1.5, 6

_TILE_SIZE, _NEIGHBOURS = 1024, 4
_TONE_WEIGHT = 0.03  # the length of one level of tone in the search, where a pattern has length 1
_MAX_COPY_DISTANCE = 2 * (1 - MIN_COPY_CORRELATION) + _TONE_WEIGHT**2 * (
    _MAX_BRIGHTNESS_CHANGE**2 + _MAX_TINT**2
)
"""The largest squared distance between the search points of two copies."""

# A sketch holds 16 × 16 frequencies of the gray channel, and then 4 × 4 of each colour channel.
_IMAGE_SIDE, _GRAY_SIDE, _COLOUR_SIDE = 32, 16, 4
_GRAY_SIZE = _GRAY_SIDE**2
_RGB_TO_YCBCR = np.array(
    [[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], np.float32
)
_COSINES = np.cos(np.outer(range(_GRAY_SIDE), np.arange(_IMAGE_SIDE) + 0.5) * np.pi / _IMAGE_SIDE)
_COSINES = (_COSINES / np.linalg.norm(_COSINES, axis=1, keepdims=True)).astype(np.float32)
_IN_SKETCH = np.ones((3, _GRAY_SIDE, _GRAY_SIDE), bool)
_IN_SKETCH[1:, _COLOUR_SIDE:] = _IN_SKETCH[1:, :, _COLOUR_SIDE:] = False
# For each entry of a sketch: its channel, and its vertical and horizontal frequency.
_CHANNEL, _DOWN, _ACROSS = np.nonzero(_IN_SKETCH)
_TRANSPOSITION = np.lexsort((_DOWN, _ACROSS, _CHANNEL))
"""The order of the entries in the sketch of the transposed image."""
_MIRROR_SIGNS = np.array(
    [(-1) ** flips for flips in (0 * _DOWN, _DOWN, _ACROSS, _DOWN + _ACROSS)], np.float32
)
"""The signs of the entries if the image is unchanged, upside down, mirrored, or both."""

SKETCH = np.dtype((np.float16, len(_CHANNEL)))
_PAIR = np.dtype(
    [("rows", np.int32, 2), ("correlation", np.float32), ("is_copy", bool), ("has_spot", bool)]
)


def find_copies(
    table: ImageTable, sketches: np.ndarray, indices: np.ndarray, settings: DataSettings
) -> ImageTable:
    """Fill `originals` and `copy_samples` in a decoded table. A copy of a copy is a copy too.

    `indices` gives each row's place in `sketches`, which are too large to be copied into the table.
    """
    rows = np.arange(len(table))
    if settings.copies == "keep":
        return replace(table, originals=rows)
    first = first_equal(table.pixel_digests)
    pairs = np.c_[rows, first][first != rows]
    if not settings.benchmark:
        # The search is approximate, so it gets an order that no name or label changes.
        distinct = np.unique(table.pixel_digests, return_index=True)[1]
        row_of_sketch = np.zeros(len(sketches), int)
        row_of_sketch[indices[distinct]] = distinct
        near_pairs = row_of_sketch[find_near_copies(sketches, indices[distinct])]
        pairs = np.r_[near_pairs, pairs]
    table = replace(table, originals=first_equal(_connected_components(pairs, len(table))))
    return replace(
        table,
        copy_samples=[] if settings.benchmark else _sample_copies(pairs, table.originals),
        notes=table.notes + _describe_copies(table, settings),
    )


def compute_sketch(image: Image.Image) -> np.ndarray:
    """Return the sketch of a full RGB image, so that neither the stored size nor a crop matters."""
    small = image.resize((_IMAGE_SIDE, _IMAGE_SIDE), Image.Resampling.BILINEAR, reducing_gap=4)
    planes = (np.asarray(small, np.float32) @ _RGB_TO_YCBCR.T).transpose(2, 0, 1)
    return (_COSINES @ planes @ _COSINES.T)[_IN_SKETCH]


def find_near_copies(sketches: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return enough pairs of these `rows` of `sketches` to connect each set of copies.

    The least similar pairs come first. Two images that differ in one spot are usually a photo and
    its copy with a watermark. But among many lookalikes, the shared part is a background and the
    spot is the subject, so there a spot rules a copy out.
    """
    compared, distant = [np.empty(0, _PAIR)], []
    for pairs, distances in _propose_pairs(sketches, rows):
        compared.append(_compare(sketches, pairs[distances <= _MAX_COPY_DISTANCE]))
        distant.append(pairs[distances > _MAX_COPY_DISTANCE])
    # Pairs that are too distant to be copies are compared only where they may show a background.
    in_doubt = np.zeros(len(sketches), bool)
    for part in compared:
        in_doubt[part["rows"][part["is_copy"] & part["has_spot"]]] = True
    compared += [_compare(sketches, pairs[in_doubt[pairs].any(1)]) for pairs in distant]

    lookalikes = np.concatenate(compared)
    components = _connected_components(lookalikes["rows"], len(sketches))
    on_background = np.bincount(components)[components[lookalikes["rows"][:, 0]]] > _MAX_LOOKALIKES
    copies = lookalikes[lookalikes["is_copy"] & ~(lookalikes["has_spot"] & on_background)]
    return copies["rows"][np.argsort(copies["correlation"], kind="stable")]


def _connected_components(pairs: np.ndarray, count: int) -> np.ndarray:
    """Return for each of `count` nodes the number of its component, with `pairs` as the edges."""
    from scipy.sparse import coo_array, csgraph  # slow to import

    graph = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(count, count))
    return csgraph.connected_components(graph, directed=False)[1]


def _patterns(sketches: np.ndarray) -> np.ndarray:
    """Return unit vectors (0 for a blank image) in which detail counts nearly as much as outline.

    Different digits, or different shirts on one floor, share their outline. Only copies share the
    detail too.
    """
    scaled = sketches[:, :_GRAY_SIZE].astype(np.float32) / _NOISE_AMPLITUDE
    # This is arcsinh, which np.arcsinh computes more slowly.
    patterns = np.copysign(np.log(abs(scaled) + np.sqrt(scaled**2 + 1)), scaled)
    patterns[:, 0] = 0  # the mean brightness
    return patterns / np.maximum(np.linalg.norm(patterns, axis=1, keepdims=True), 1)


def _search_points(sketches: np.ndarray) -> np.ndarray:
    """Return points that are the same in all orientations of an image.

    Two points lie no farther apart than the patterns and tones do in their best orientation.
    """
    energy = _patterns(sketches) ** 2
    down, across = _DOWN[:_GRAY_SIZE], _ACROSS[:_GRAY_SIZE]
    transposed = energy[:, _TRANSPOSITION[:_GRAY_SIZE]] * (down != across)
    detail = np.sqrt(energy + transposed)[:, down <= across]
    means = sketches[:, _DOWN + _ACROSS == 0].astype(np.float32) / _IMAGE_SIDE
    tones = means - np.array([128, 0, 0], np.float32)
    return np.ascontiguousarray(np.hstack([detail, _TONE_WEIGHT * tones]))


def _propose_pairs(
    sketches: np.ndarray, rows: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield pairs of each image and its nearest earlier ones, with their squared distances.

    The rows are taken in tiles. Within a tile the search is exact, and an approximate index covers
    the earlier tiles. That connects even a huge set of copies without listing all of its pairs.
    """
    from usearch.index import Index  # slow to import

    width = _search_points(sketches[:0]).shape[1]
    index = Index(ndim=width, metric="l2sq", dtype="f16", expansion_add=64, expansion_search=96)
    starts = range(0, len(rows), _TILE_SIZE)
    for start in tqdm(starts, "Looking for copies", leave=False, disable=None, delay=1):
        tile = rows[start : start + _TILE_SIZE]
        points = _search_points(sketches[tile])
        squared_norms = np.vecdot(points, points)
        distances = squared_norms[:, None] + squared_norms - 2 * points @ points.T
        distances[np.triu_indices(len(tile))] = np.inf
        nearest = distances.argpartition(min(_NEIGHBOURS, len(tile) - 1))[:, :_NEIGHBOURS]
        yield _close_pairs(tile, tile[nearest], np.take_along_axis(distances, nearest, 1))
        # One thread, or the index, and with it the units, would depend on the threads' timing.
        if start:
            matches = index.search(points, _NEIGHBOURS, threads=1)
            yield _close_pairs(tile, *np.atleast_2d(matches.keys, matches.distances))
        index.add(tile, points, threads=1)


def _close_pairs(
    rows: np.ndarray, neighbours: np.ndarray, distances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs of a row and a neighbour that may look alike, and their distances."""
    close = np.nonzero(distances <= 2 * (1 - _MIN_LOOKALIKE_CORRELATION))
    pairs = np.stack([rows[close[0]], neighbours[close].astype(np.int64)], 1)
    return pairs.astype(np.int32), distances[close]


def _compare(sketches: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Compare each pair in its best orientation, and return a _PAIR for those that look alike."""
    first, second = sketches[pairs.T].astype(np.float32)
    pattern, other = _patterns(first), _patterns(second)
    signs = _MIRROR_SIGNS[:, :_GRAY_SIZE].T
    transposed = other[:, _TRANSPOSITION[:_GRAY_SIZE]]
    correlations = np.hstack([(pattern * other) @ signs, (pattern * transposed) @ signs])
    alike = correlations.max(1) >= _MIN_LOOKALIKE_CORRELATION
    first, second, correlations = first[alike], second[alike], correlations[alike]

    is_transposed, mirroring = np.divmod(correlations.argmax(1), len(_MIRROR_SIGNS))
    second = np.where(is_transposed[:, None], second[:, _TRANSPOSITION], second)
    second = second * _MIRROR_SIGNS[mirroring]
    result = np.empty(len(first), _PAIR)
    result["rows"] = pairs[alike]
    result["correlation"] = correlations.max(1)
    result["is_copy"] = (correlations.max(1) >= MIN_COPY_CORRELATION) & _tones_agree(first, second)
    result["has_spot"] = _has_spot(first - second)
    return result


def _tones_agree(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Tell for pairs of sketches whether they agree in brightness, contrast and colour.

    Otherwise one shape in other colours, or in steps of brightness, would form a chain of copies.
    A copy differs by noise, so little of its difference is a change of brightness and contrast.
    """
    change = (first - second) / _IMAGE_SIDE  # whose norm is the pixels' root mean square
    brightness = change[:, 0]
    shape = (first + second)[:, 1:_GRAY_SIZE]
    contrast = np.vecdot(change[:, 1:_GRAY_SIZE], shape) / np.linalg.norm(shape, axis=1)
    tone = np.hypot(brightness, contrast)
    noise = np.sqrt(np.maximum((change[:, :_GRAY_SIZE] ** 2).sum(1) - tone**2, 0))
    tint = np.linalg.norm(change[:, _GRAY_SIZE:], axis=1)
    mostly_noise = tone <= 0.25 + 1.5 * noise
    return (abs(brightness) <= _MAX_BRIGHTNESS_CHANGE) & mostly_noise & (tint <= _MAX_TINT)


def _has_spot(change: np.ndarray) -> np.ndarray:
    """Tell whether differences of sketches, as images, are far larger in one place than in most."""
    frequencies = change[:, :_GRAY_SIZE].reshape(-1, _GRAY_SIDE, _GRAY_SIDE)
    levels = abs(_COSINES.T @ frequencies @ _COSINES).reshape(-1, _IMAGE_SIDE**2)
    return levels.max(1) > _SPOT_LEVELS + _SPOT_TO_NOISE * np.median(levels[:, ::7], axis=1)


def _sample_copies(pairs: np.ndarray, originals: np.ndarray) -> list[list[int]]:
    """Return some rows of the first few sets of copies, each starting with its first pair."""
    first_of_each_set = np.sort(np.unique(originals[pairs[:, 0]], return_index=True)[1])
    samples = []
    for pair in pairs[first_of_each_set[:MAX_SAMPLES]].tolist():
        others = np.flatnonzero(originals == originals[pair[0]])[:MAX_SAMPLE_SIZE].tolist()
        samples.append(list(dict.fromkeys([*sorted(pair), *others]))[:MAX_SAMPLE_SIZE])
    return samples


def _describe_copies(table: ImageTable, settings: DataSettings) -> list[str]:
    """Return notes that count the copies, and those among them that the user should look at."""
    copies = np.flatnonzero(table.is_copy)
    originals = table.originals[copies]
    heading = "Joined exact and near copies to their originals"
    if table.has_groups:
        heading = "Exact and near copies"
    elif settings.benchmark:
        heading = "Removed exact copies, so that no image is in two splits"
    in_other_split = table.given_splits[copies] != table.given_splits[originals]
    has_other_label = table.labels[copies] != table.labels[originals]
    has_other_label &= ~table.unlabelled[copies] & ~table.unlabelled[originals]
    kinds = {
        heading: copies,
        "Copies that span the data's own splits": copies[in_other_split],
        "Copies whose label differs from the original's": copies[has_other_label],
    }
    notes = []
    for text, rows in kinds.items():
        examples = [f"{table.names[row]} = {table.names[table.originals[row]]}" for row in rows[:3]]
        if examples:
            notes.append(f"{text}: {len(rows):,} (such as {format_list(examples)}).")
    return notes
