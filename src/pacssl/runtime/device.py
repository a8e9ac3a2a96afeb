"""Choose the device and precision, and set a job's process up for speed."""

import ctypes
import logging
import platform
import re
import sys
from weakref import WeakValueDictionary

import torch
from filelock import BaseFileLock

from pacssl.runtime.cards import UnreachableCard, usable_cards
from pacssl.runtime.slots import claim_slot
from pacssl.utils.errors import InputError

log = logging.getLogger(__name__)

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_HELD: WeakValueDictionary[int, BaseFileLock] = WeakValueDictionary()


def pick_device(request: str | torch.device = "auto") -> torch.device:
    """`auto` takes a GPU when there is one; `cuda` insists on it. The process stays as it was."""
    if not (cards := _cards(str(request))):
        return torch.device("cpu")
    current = torch.cuda.current_device()
    return torch.device("cuda", current if current in cards else cards[0])


def claim_device(request: str, counted: bool) -> tuple[torch.device, BaseFileLock | None]:
    """For a job's own process. The card is claimed for as long as the lock is referred to.

    A job waits until it has a card to itself, unless a scheduler has `counted` it in already.
    """
    if not (cards := _cards(request)):
        return torch.device("cpu"), None
    held = [(card, lock) for card, lock in _HELD.items() if card in cards]  # never wait for itself
    names = {card: str(torch.cuda.get_device_properties(card).uuid) for card in cards}
    card, lock = held[0] if held else claim_slot(names, share=counted)
    _HELD[card] = lock
    torch.cuda.set_device(card)
    return torch.device("cuda", card), lock


def _cards(request: str) -> list[int]:
    """Those that would do; none for the CPU."""
    if request.startswith("mps"):
        raise InputError("pacssl does not use Apple's GPU, which lacks float64. Use cpu.")
    if not (known := re.fullmatch(r"auto|cpu(?::0)?|cuda(?::([0-9]+))?", request)):
        raise InputError(f"device is {request!r}; use auto, cpu, cuda, or a card as in cuda:1.")
    if request.startswith("cpu"):
        return []
    try:
        cards = usable_cards(int(known[1]) if known[1] else None)
    except UnreachableCard as fault:
        if request != "auto":
            raise
        # A build for the CPU may be meant, so this is no error.
        note = f"Computing on the CPU. {fault} Set `device` to cpu to silence this."
        log.info("%s", note)
        print(note, file=sys.stderr)
        return []
    if not cards and request != "auto":
        raise InputError(
            "This job asked for a GPU and PyTorch finds none. Check the partition, the driver, "
            "CUDA_VISIBLE_DEVICES and that PyTorch is a CUDA build; or ask for the CPU, with "
            "`device` and without a GPU profile."
        )
    return cards


def pick_precision(request: str, device: torch.device) -> str:
    """`auto` is bfloat16 where the hardware computes in it; emulation is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    if request == "bfloat16" and device.type == "cuda" and not native:
        raise InputError(
            "This encoder computes in bfloat16, for which cuDNN needs a card of compute capability "
            f"8, and the {torch.cuda.get_device_name(device)} is older. Use a newer card or the "
            "CPU, or make the encoder with `precision: float32`."
        )
    return request if request != "auto" else "bfloat16" if native else "float32"


def tune_process() -> None:
    """Make glibc keep freed memory, which would otherwise be faulted in again at every step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
