"""Planning foresees what preparing will store, and which errors it will raise."""

import gzip
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from pacssl.config.data_settings import DataSettings
from pacssl.data.preparing import survey
from pacssl.data.readers.named import IDX_FILES
from pacssl.utils.errors import InputError


@pytest.fixture
def downloader(monkeypatch):
    """Stands in for torchvision's MNIST class."""

    def install(function):
        fake = SimpleNamespace(datasets=SimpleNamespace(MNIST=function))
        monkeypatch.setitem(sys.modules, "torchvision", fake)

    return install


def test_the_survey_predicts_the_manifest(run_survey, prepared):
    found, manifest = run_survey(), prepared().manifest
    assert (found.sizes, found.classes) == (manifest.sizes, manifest.classes)
    assert found.shape == manifest.shape


def test_the_checksum_follows_content_alone(root, tmp_path, run_survey, save):
    first = run_survey().checksum
    os.utime(root / "a/0.png", (1, 1))
    (root / "notes.txt").write_text("unrelated")
    assert (
        run_survey().checksum
        == run_survey(shutil.copytree(root, tmp_path / "copy")).checksum
        == first
    )
    save("a/0.png")
    edited = run_survey().checksum
    (root / "a/0.png").rename(root / "b/0.png")
    assert len({first, edited, run_survey().checksum}) == 3


def test_planning_raises_what_preparing_would(root, run_survey):
    for row in range(10):
        shutil.copy(root / "a/0.png", root / f"a/copy{row}.png")
    with pytest.raises(InputError, match="`copies: group`"):
        run_survey()


@pytest.mark.parametrize(
    ("name", "sizes"), [("mnist", [48_000, 12_000, 10_000]), ("cifar10", [40_000, 10_000, 10_000])]
)
def test_named_sets_plan_with_no_data(tmp_path, name, sizes):
    assert list(survey(DataSettings(name=name), tmp_path).sizes.values()) == sizes
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "mnist", "own_weights": True}, "`unseen: true`"),
        ({"name": "minst"}, "Choose one of mnist"),
        ({"name": "own", "path": "no/such/folder"}, "`path` of own is 'no/such/folder'"),
        ({"name": "own", "path": __file__, "labels": "no.csv"}, "`labels` of own"),
    ],
)
def test_errors_name_the_key(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        survey(DataSettings(**settings), tmp_path)


def test_planning_needs_no_torch_and_training_no_readers():
    script = """
import sys, pacssl.data.store, pacssl.config.data_settings
assert "pacssl.data.readers" not in sys.modules
import pacssl.data.preparing, pacssl.data.inspection
assert not {"torch", "pyarrow"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_demo_digits_are_shuffled(prepared):
    data = prepared(name="mnist-5k", path=None)
    assert data.manifest.sizes == {"prior": 3600, "certificate": 900, "test": 500}
    assert data.manifest.mean == pytest.approx([0.131], abs=0.002)
    assert np.bincount(data.test.labels, minlength=10).min() > 30


def test_a_named_set_is_downloaded_once(downloader, noise, prepared):
    def download(root, download):
        folder = Path(root, "MNIST/raw")
        folder.mkdir(parents=True)  # fails on a second call
        for name in IDX_FILES:
            array = noise(10, 28, 28) if "images" in name else np.arange(10, dtype=np.uint8)
            header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
            (folder / name).write_bytes(gzip.compress(header + array.tobytes()))

    downloader(download)
    assert prepared(name="mnist", path=None).manifest == prepared(name="mnist", path=None).manifest


def test_a_failed_download_says_which_files_go_where(downloader, prepared):
    def fail(root, download):
        raise RuntimeError("No route")

    downloader(fail)
    with pytest.raises(InputError, match=r"No route.*t10k-labels-idx1-ubyte\.gz in .*MNIST/raw"):
        prepared(name="mnist", path=None)


def test_a_jpeg_copy_says_so(save, prepared):
    for row in range(20):
        save(f"{('cat', 'dog')[row % 2]}/{row}.jpg")
    assert prepared(name="cifar10").manifest.title == "CIFAR-10 (JPEG copy)"
