"""The cache spares all repeated work, and neither its loss nor its damage changes a result."""

import shutil

import pytest

from pacssl.config.data_settings import DataSettings
from pacssl.data import cache, preparing
from pacssl.data.decoding import Decoding
from pacssl.data.preparing import survey


def test_a_second_survey_reads_no_image_and_survives_a_damaged_cache(
    tmp_path, run_survey, monkeypatch
):
    first = run_survey()
    next(tmp_path.glob("downloads/.scans/*/*.survey.npz")).write_text("{")
    assert run_survey() == first
    monkeypatch.delattr(preparing, "read_images")
    assert run_survey() == first


def test_each_file_is_decoded_once(root, tmp_path, run_survey, save, prepared, monkeypatch):
    decoded, whole = [], Decoding.full_image
    monkeypatch.setattr(Decoding, "full_image", lambda *given: decoded.append(1) or whole(*given))
    run_survey()
    prepared()
    (root / "a/0.png").rename(root / "b/0.png")
    save("a/new.png")
    run_survey()
    kept = prepared().manifest
    assert len(decoded) == 21

    (pixels,) = (tmp_path / "downloads/.scans").rglob("pixels")
    pixels.write_bytes(pixels.read_bytes()[:-1])
    assert prepared().manifest == kept and len(decoded) == 22
    shutil.rmtree(tmp_path / "downloads")
    (tmp_path / "downloads").touch()  # so that nothing can be kept
    assert prepared().manifest == kept and run_survey().sizes == kept.sizes


@pytest.mark.parametrize("file", [".scans/*/*/pixels", ".scans/*/*/*.npy", ".scans/*/*.stored.npz"])
@pytest.mark.parametrize("damage", ["zeros", "a bit", "the end"])
def test_a_damaged_cache_changes_nothing(tmp_path, root, save, prepared, file, damage):
    for number in range(30):
        save(f"{'ab'[number % 2]}/{number}.png")
    survey(DataSettings(name="own", path=str(root)), tmp_path / "downloads")
    expected = prepared().manifest
    (path,) = (tmp_path / "downloads").glob(file)
    content = bytearray(path.read_bytes())
    middle = len(content) // 2
    if damage == "a bit":
        content[middle] ^= 1
    else:
        content[middle:] = bytes(1500) + content[middle + 1500 :] if damage == "zeros" else b""
    path.write_bytes(content)
    assert prepared().manifest == expected
    assert prepared(split_seed=1).manifest.mean != expected.mean
    assert prepared().manifest == expected


def test_preparing_after_a_survey_reads_no_image(run_survey, prepared, monkeypatch):
    sizes = run_survey().sizes
    monkeypatch.delattr(preparing, "read_images")
    assert prepared().manifest.sizes == sizes


def test_the_stamp_covers_code_that_exists_inside_and_outside_the_package():
    files = cache._code_files()
    assert all(file.is_file() for file in files)
    assert {"splits.py", "search.py", "data_settings.py"} <= {file.name for file in files}
