"""`limit_spinning`, as PyTorch's OpenMP library sees it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from pacssl.utils.threads import limit_spinning

LIBRARY = next(Path(torch.__file__).parent.glob("lib/libgomp*"), None)


@pytest.mark.skipif(not LIBRARY, reason="this build of PyTorch has another OpenMP library")
@pytest.mark.parametrize(
    ("users", "spins"),
    [({}, 1000), ({"GOMP_SPINCOUNT": "7"}, 7), ({"OMP_WAIT_POLICY": "PASSIVE"}, 0)],
)
def test_threads_spin_briefly_unless_the_user_chose(monkeypatch, users, spins):
    kept = {k: v for k, v in os.environ.items() if k not in ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY")}
    monkeypatch.setattr(os, "environ", kept | users | {"OMP_DISPLAY_ENV": "VERBOSE"})
    limit_spinning()
    load = [sys.executable, "-Sc", f"import ctypes; ctypes.CDLL({str(LIBRARY)!r})"]
    shown = subprocess.run(load, env=os.environ, capture_output=True, text=True).stderr
    assert f"GOMP_SPINCOUNT = '{spins}'" in shown
