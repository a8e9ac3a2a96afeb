"""Absurd input gets an error that names it."""

import io
import os
import zipfile

import numpy as np
import pytest

from pacssl.adapters.embeddings import read_embeddings
from pacssl.config.data_settings import DataSettings
from pacssl.data.decoding import Decoding
from pacssl.data.readers.detection import list_files, read_images
from pacssl.data.safeguards import MAX_COLUMNS, MAX_DEPTH
from pacssl.utils.errors import InputError


@pytest.mark.parametrize("zipped", [False, True])
def test_folders_that_are_nested_too_deeply_are_named(root, save, prepared, zipped):
    if zipped:
        with zipfile.ZipFile(root / "photos.zip", "w") as archive:
            for depth in range(0, 1500, 90):
                archive.writestr("d/" * depth + "1.png", b"")
    else:
        save("d/" * (MAX_DEPTH + 1) + "1.png")
    with pytest.raises(InputError, match="deeper than the limit of 100, below d/d/d"):
        prepared()


@pytest.mark.parametrize("fortran", [False, True])
@pytest.mark.parametrize(
    ("key", "shape"),
    [("images", (10**6, 256, 256, 3)), ("labels", (10**11,)), ("clean", (10**8, 512))],
)
def test_a_header_that_claims_more_than_its_array_holds(root, noise, prepared, key, shape, fortran):
    header = io.BytesIO()
    stated = {"descr": "<f4", "fortran_order": fortran, "shape": shape}
    np.lib.format.write_array_header_1_0(header, stated)
    other = {"images": noise(9, 8, 8)} if key == "labels" else {"labels": np.arange(9) % 2}
    np.savez(root / "data.npz", **other)
    with zipfile.ZipFile(root / "data.npz", "a") as archive:
        archive.writestr(f"{key}.npy", header.getvalue() + bytes(100))
    with pytest.raises(InputError, match=f"header of {key} claims .* the array has 100"):
        read_embeddings(root / "data.npz") if key == "clean" else prepared()


@pytest.mark.parametrize("name", ["a.png", "a.csv", "a.npz", "a.parquet", "t10k-images-idx3-ubyte"])
def test_a_pipe_is_refused_unopened(root, tmp_path, save, name):
    save("real.png")
    os.mkfifo(pipe := tmp_path / name)
    (root / name).symlink_to(pipe)
    for path, labels in [(root, None), (pipe, None), (root / "real.png", str(pipe))]:
        with pytest.raises(InputError, match="is a pipe"):
            list_files(DataSettings(name="own", path=str(path), labels=labels))
    with pytest.raises(InputError, match="not a regular file"):
        Decoding(shape=(8, 8, 1)).pixels(pipe)


def test_too_wide_a_table_is_refused(root, save):
    save("1.png")
    (root / "t.csv").write_text("1.png" + ",a" * MAX_COLUMNS)
    settings = DataSettings(name="own", path=str(root))
    with pytest.raises(InputError, match="limits are 50,000 columns"):
        read_images(list_files(settings))
