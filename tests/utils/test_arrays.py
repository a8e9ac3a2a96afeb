"""A tensor file is written whole or not at all, and any damage to it is noticed."""

import errno
import os
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from safetensors.numpy import save_file

from pacssl.utils import storage
from pacssl.utils.arrays import read_arrays, write_arrays
from pacssl.utils.errors import InputError

DAMAGE = {
    "empty": lambda data: b"",
    "cut in the header": lambda data: data[:100],
    "cut at the end": lambda data: data[:-1],
    "a bit of a tensor": lambda data: data[:-1] + bytes([data[-1] ^ 1]),
    "a digit of the header": lambda data: data.replace(b"[0.4,", b"[0.5,", 1),
    "the type of a tensor": lambda data: data.replace(b'"F32"', b'"I32"', 1),
    "text": lambda data: b"<html>Not found</html>",
}


def write_weights(path, value=1):
    return write_arrays(path, "weights", {"mean": np.full(9, value, "f4")}, {"centre": [0.4, 0.4]})


@pytest.fixture
def path(tmp_path):
    write_weights(tmp_path / "prior.safetensors")
    return tmp_path / "prior.safetensors"


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_named(path, damage):
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    with pytest.raises(InputError, match=r"prior\.safetensors is damaged.*Restore it"):
        read_arrays(path, "weights")


def test_any_file_but_the_expected_one_is_refused(path, monkeypatch):
    checksum = read_arrays(path, "weights")[1]["checksum"]

    def check_refused(message):
        with pytest.raises(InputError, match=message):
            read_arrays(path, "weights", checksum)

    write_weights(path, value=2)
    check_refused("not the file that its run recorded")
    save_file({"weight": np.ones(2)}, path)
    check_refused("not a pacssl weights file")
    write_arrays(path, "probe", {}, {})
    check_refused("not a pacssl weights file")
    with monkeypatch.context() as later_release:
        later_release.setattr(storage, "FORMAT_VERSION", storage.FORMAT_VERSION + 1)
        write_weights(path)
    check_refused("Upgrade pacssl")
    path.unlink()
    check_refused("does not exist")


@pytest.mark.parametrize("when", ["writing", "flushing"])
def test_a_full_disk_leaves_the_old_file(path, when, monkeypatch):
    before, reason = path.read_bytes(), "No space left on device"

    def write_a_little(scratch, _):
        scratch.write_text("half")
        raise OSError(errno.ENOSPC, reason)

    if when == "writing":
        monkeypatch.setattr(Path, "write_bytes", write_a_little)
    else:
        monkeypatch.setattr(os, "fsync", Mock(side_effect=OSError(errno.ENOSPC, reason)))
    with pytest.raises(InputError, match=f"{reason}.*free some space"):
        write_weights(path, value=2)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o007, 0o660)])
def test_the_umask_decides_who_may_read_a_file(umask, mode, tmp_path):
    before = os.umask(umask)
    try:
        write_weights(tmp_path / "weights")
    finally:
        os.umask(before)
    assert (tmp_path / "weights").stat().st_mode & 0o777 == mode
