"""Choose the device and precision, and set the process up for speed."""

import ctypes
import itertools
import os
import platform
import tempfile
from functools import cache
from pathlib import Path

import torch
from filelock import BaseFileLock, FileLock, Timeout

from pacssl.errors import InputError

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def pick_device(request: str = "auto") -> torch.device:
    """`auto` takes a GPU when there is one; `cuda` insists on it."""
    if request == "cpu" or not torch.cuda.is_available():
        if request == "cuda":
            raise InputError(
                "This job asked for a GPU and PyTorch finds none. Check the partition, the driver "
                "and that PyTorch is a CUDA build, or run without a GPU profile."
            )
        return torch.device("cpu")
    torch.backends.cudnn.allow_tf32 = False  # float32 means float32 on every device
    torch.backends.cudnn.deterministic = True
    cards = torch.cuda.device_count()
    card = claim_slot()[0] % cards if cards > 1 else 0
    torch.cuda.set_device(card)
    return torch.device("cuda", card)


@cache  # keeps the lock until the process ends
def claim_slot() -> tuple[int, BaseFileLock]:
    """The lowest number that no other live job holds: Snakemake counts GPUs but assigns none."""
    folder = Path(tempfile.gettempdir()) / f"pacssl-slots-{os.getuid()}"
    folder.mkdir(exist_ok=True)
    slots = itertools.count()
    while True:
        slot = next(slots)
        lock = FileLock(folder / str(slot), timeout=0)
        try:
            lock.acquire()
        except Timeout:
            continue
        return slot, lock


def pick_precision(request: str, device: torch.device) -> str:
    """`auto` is bfloat16 where the hardware computes in it; emulation is slower than float32."""
    if request != "auto":
        return request
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if native else "float32"


def tune_process() -> None:
    """Make glibc keep freed memory, which would otherwise be faulted in again at every step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
