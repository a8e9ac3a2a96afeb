"""A lock excludes others while its owner lives, and no longer, with `flock` or without."""

import errno
import fcntl
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from filelock import Timeout

from pacssl.utils import storage
from pacssl.utils.storage import file_lock

LEASE = 1.0

OWNER = """
import fcntl, pathlib, socket, sys
from pacssl.utils import storage

def unsupported(*_):
    raise OSError(int(sys.argv[2]), "no flock")

if int(sys.argv[2]):
    fcntl.flock = unsupported
socket.gethostname = lambda: "another-node"
storage.LEASE_SECONDS = float(sys.argv[3])
with storage.file_lock(pathlib.Path(sys.argv[1])):
    print("held", flush=True)
    sys.stdin.read()
"""


def without_flock(monkeypatch, code):
    def unsupported(*_):
        raise OSError(code, os.strerror(code))

    if code:
        monkeypatch.setattr(fcntl, "flock", unsupported)


@pytest.mark.parametrize("code", [0, errno.ENOSYS], ids=["with flock", "without"])
def test_a_lock_lasts_as_long_as_its_owner_on_another_node(tmp_path, monkeypatch, code):
    without_flock(monkeypatch, code)
    monkeypatch.setattr(storage, "LEASE_SECONDS", LEASE)
    command = [sys.executable, "-c", OWNER, str(tmp_path / "lock"), str(code), str(LEASE)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        assert owner.stdout.readline() == b"held\n"
        with pytest.raises(Timeout):
            file_lock(tmp_path / "lock").acquire(timeout=1.5 * LEASE if code else 0)
        owner.kill()
    with (lock := file_lock(tmp_path / "lock")).acquire(timeout=60):
        assert lock.is_locked


@pytest.mark.parametrize("code", [0, errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_leftover_file_blocks_nobody_and_only_its_own_thread_enters_twice(
    tmp_path, monkeypatch, code
):
    without_flock(monkeypatch, code)
    (path := tmp_path / "lock").touch()

    def enter():
        with file_lock(path, reentrant=True).acquire(blocking=False):
            return "entered"

    with file_lock(path, reentrant=True).acquire(blocking=False), ThreadPoolExecutor(1) as pool:
        assert enter() == "entered"
        assert isinstance(pool.submit(enter).exception(), Timeout)
