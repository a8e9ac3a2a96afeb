"""The search for near copies, across the tiles of its index and against a shared background."""

import io

import numpy as np
import pytest
from PIL import Image
from scipy.sparse import coo_array, csgraph

from pacssl.data import copies


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(copies, "_TILE_SIZE", 50)


def scene(rng, side):
    coarse = rng.integers(256, size=(side // 4, side // 4, 3), dtype="u1")
    return Image.fromarray(coarse).resize((side, side), Image.Resampling.BICUBIC)


def recompressed(image, quality=70):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def with_part(background, part, corner):
    frame = background.copy()
    frame.paste(part, corner)
    return frame


def sets_of(images):
    sketches, count = np.float16([copies.compute_sketch(image) for image in images]), len(images)
    pairs = copies.find_near_copies(sketches, np.arange(count))
    assert len(pairs) <= 8 * count
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(count, count))
    return csgraph.connected_components(graph, directed=False)[1].tolist()


@pytest.mark.parametrize("count", [1, 2, 51, 130])
def test_each_copy_finds_its_original_in_any_tile(count):
    rng = np.random.default_rng(0)
    originals = [scene(rng, 64) for _ in range(count)]
    altered = [recompressed(image.transpose(row % 7)) for row, image in enumerate(originals)]
    assert sets_of(originals + altered) == [*range(count)] * 2
    assert sets_of(originals) == [*range(count)]


def test_a_recurring_frame_with_sensor_noise_is_one_set():
    rng = np.random.default_rng(0)
    frame = np.asarray(scene(rng, 64)) // 2
    noisy = [frame + rng.integers(12, size=frame.shape, dtype="u1") for _ in range(300)]
    assert sets_of([*map(Image.fromarray, noisy)]) == [0] * 300


@pytest.mark.parametrize(("side", "play", "cameras"), [(16, 32, 1), (16, 1, 1), (32, 32, 3)])
def test_parts_under_fixed_cameras_stay_apart_and_their_copies_join(side, play, cameras):
    rng = np.random.default_rng(0)
    backgrounds = [scene(rng, 128) for _ in range(cameras)] * (60 // cameras)
    corners = (40 + rng.integers(play, size=(60, 2))).tolist()
    frames = [with_part(b, scene(rng, side), c) for b, c in zip(backgrounds, corners, strict=True)]
    assert sets_of([*frames, *map(recompressed, frames[:10])]) == [*range(60), *range(10)]


def test_a_watermark_does_not_hide_a_copy():
    rng = np.random.default_rng(0)
    photos, mark = [scene(rng, 128) for _ in range(20)], Image.new("RGB", (6, 4), "white")
    assert sets_of(photos + [with_part(p, mark, (110, 116)) for p in photos]) == [*range(20)] * 2
