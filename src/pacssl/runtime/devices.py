"""Choose the device to compute on, share a machine's GPUs among jobs, and diagnose unusable ones.

Nothing here changes a result, so an edit to this file makes no stored result stale.
"""

import ctypes
import itertools
import logging
import os
import platform
import re
import subprocess
import tempfile
import time
import warnings
from collections.abc import Mapping
from pathlib import Path
from weakref import WeakValueDictionary

import torch
from filelock import BaseFileLock, Timeout

from pacssl.utils.errors import InputError
from pacssl.utils.storage import file_lock
from pacssl.utils.text import print_notice

log = logging.getLogger(__name__)

_HIDES_ALL_GPUS = ("", "-1", "NoDevFiles")  # values of CUDA_VISIBLE_DEVICES; the last is Slurm's
_OLDEST_DRIVER = {"12": 525, "13": 580}  # by CUDA's major version
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # options of glibc's mallopt
_CLAIMED: WeakValueDictionary[int, BaseFileLock] = WeakValueDictionary()
"""The GPUs that this process holds, with their locks."""


class UnreachableGPU(InputError):
    """The machine has a GPU that PyTorch does not see."""


def pick_device(request: str | torch.device = "auto") -> torch.device:
    """Resolve `auto`, `cpu`, `cuda` or `cuda:N` to a device, and leave the process unchanged.

    `auto` takes a GPU if there is one, whereas `cuda` raises an error if there is none.
    """
    if not (gpus := _matching_gpus(str(request))):
        return torch.device("cpu")
    current = torch.cuda.current_device()
    return torch.device("cuda", current if current in gpus else gpus[0])


def claim_device(request: str, assigned: bool) -> tuple[torch.device, BaseFileLock | None]:
    """Pick a device for a job's process, and reserve it if it is a GPU.

    The reservation lasts while the caller keeps the lock that is returned. The job waits until it
    has a GPU to itself, unless a scheduler has `assigned` it one, which it may have to share.
    """
    if not (gpus := _matching_gpus(request)):
        return torch.device("cpu"), None
    held = [(gpu, lock) for gpu, lock in _CLAIMED.items() if gpu in gpus]  # never wait for itself
    uuids = {gpu: str(torch.cuda.get_device_properties(gpu).uuid) for gpu in gpus}
    gpu, lock = held[0] if held else claim_slot(uuids, share=assigned)
    _CLAIMED[gpu] = lock
    torch.cuda.set_device(gpu)
    return torch.device("cuda", gpu), lock


def claim_slot(uuids: Mapping[int, str], share: bool) -> tuple[int, BaseFileLock]:
    """Lock a GPU that no job holds. If all are held, `share` them evenly, or else wait.

    Snakemake can count GPUs but does not assign them, so jobs agree through lock files. These are
    named by each GPU's UUID, since its number depends on CUDA_VISIBLE_DEVICES. A lock ends with its
    process, however that ends.
    """
    folder = Path(tempfile.gettempdir()) / f"pacssl-slots-{os.getuid()}"
    waiting = False
    while True:
        slots = ((gpu, place) for place in itertools.count() for gpu in uuids)
        for gpu, place in itertools.islice(slots, None if share else len(uuids)):
            lock = file_lock(folder / f"{uuids[gpu]}-{place}")
            try:
                lock.acquire(blocking=False)
            except Timeout:
                continue
            return gpu, lock
        if not waiting:
            log.info("Waiting for a GPU. Under the profile local-gpu, several jobs can share one")
        waiting = True
        time.sleep(0.5)


def tune_process() -> None:
    """Make glibc keep freed memory, which would otherwise be paged in again at every step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def _matching_gpus(request: str) -> list[int]:
    """Return the numbers of the GPUs that satisfy the request. An empty list means the CPU."""
    if request.startswith("mps"):
        raise InputError("pacssl does not use Apple's GPU, which lacks float64. Use cpu.")
    if not (match := re.fullmatch(r"auto|cpu(?::0)?|cuda(?::([0-9]+))?", request)):
        raise InputError(f"device is {request!r}; use auto, cpu, cuda, or a card as in cuda:1.")
    if request.startswith("cpu"):
        return []
    try:
        gpus = usable_gpus(int(match[1]) if match[1] else None)
    except UnreachableGPU as error:
        if request != "auto":
            raise
        # The user may have installed a CPU build on purpose, so this is only a notice.
        notice = f"Computing on the CPU. {error} Set `device` to cpu to silence this."
        log.info("%s", notice)
        print_notice(notice)
        return []
    if not gpus and request != "auto":
        raise InputError(
            "This job asked for a GPU and PyTorch finds none. Check the partition, the driver, "
            "CUDA_VISIBLE_DEVICES and that PyTorch is a CUDA build; or ask for the CPU, with "
            "`device` and without a GPU profile."
        )
    return gpus


def usable_gpus(only: int | None = None) -> list[int]:
    """Return the numbers of the GPUs that the installed PyTorch can use, or of `only` that one.

    The list is empty only if the machine shows no GPU. If it has some and none of them works, an
    error says why, and what to install.
    """
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if not torch.cuda.is_available():
            _check_no_gpu_is_missed([str(warning.message) for warning in caught])
            return []
        gpus = range(torch.cuda.device_count())
        if only is not None and only not in gpus:
            listed = ", ".join(f"cuda:{gpu}" for gpu in gpus)
            raise InputError(f"There is no cuda:{only}. PyTorch sees {listed}.")
        requested = gpus if only is None else [only]
        if usable := [gpu for gpu in requested if _has_kernels(gpu)]:
            return usable
    major, minor = capability = torch.cuda.get_device_capability(requested[0])
    raise InputError(
        f"The {torch.cuda.get_device_name(requested[0])} has compute capability {major}.{minor}, "
        f"and PyTorch {torch.__version__} has kernels only for "
        f"{', '.join(torch.cuda.get_arch_list())}. {_installation_advice(capability, None)} "
        "To compute on the CPU instead, set `device` to cpu."
    )


def _has_kernels(gpu: int) -> bool:
    """Machine code (`sm`) runs on later GPUs of its generation; PTX (`compute`) on all later."""
    targets = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not targets:  # AMD's builds name their targets differently
        return True
    capability = torch.cuda.get_device_capability(gpu)
    return any(
        (int(major), int(minor)) <= capability and (kind != "sm" or int(major) == capability[0])
        for kind, major, minor in targets
    )


def _check_no_gpu_is_missed(torch_warnings: list[str]) -> None:
    """Raise `UnreachableGPU` if the machine has a GPU although PyTorch sees none."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in _HIDES_ALL_GPUS:
        return
    # PyTorch warns only once in a process, and a CPU build never does. So ask the driver too.
    warning = next((text for text in torch_warnings if text.startswith("CUDA initialization")), "")
    name, driver = _query_driver("name"), _query_driver("driver_version")
    if not (name or warning):
        return
    gpu = f"the {name} (driver {driver})" if name else "this machine's GPU"
    capability = tuple(map(int, re.findall(r"\d+", _query_driver("compute_cap"))))
    driver_major = int(match[0]) if (match := re.match(r"\d+", driver)) else 0
    oldest = _OLDEST_DRIVER.get(str(torch.version.cuda).partition(".")[0], 0)
    advice = _installation_advice(capability, driver_major)
    if not torch.version.cuda:
        reason = f"It is a build for the CPU. {advice}"
    elif 0 < driver_major < oldest or "too old" in warning:
        reason = f"The driver is too old for its CUDA {torch.version.cuda}. {advice}"
    else:
        cause = warning.partition(" (Triggered internally")[0] or "CUDA finds no card"
        reason = f"{cause.rstrip('.')}. Check the driver, and CUDA_VISIBLE_DEVICES."
    raise UnreachableGPU(f"PyTorch {torch.__version__} cannot use {gpu}. {reason}")


def _query_driver(field: str) -> str:
    """Return what nvidia-smi reports for the first GPU, or an empty string if it cannot."""
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return result.stdout.partition("\n")[0].strip()


def _installation_advice(capability: tuple[int, ...], driver: int | None) -> str:
    """Say which build of PyTorch suits a GPU of this compute capability.

    `driver` is the driver's major version: 0 if it is unknown, and None if it is known to work.
    """
    if capability and capability < (5, 0):
        return "No current build of PyTorch supports this card."
    old_driver = driver is not None and driver < 580
    if old_driver and capability >= (10, 0):
        return f"Update the driver to 580 or later, and take the build for CUDA 13: {_pip('cu130')}"
    if driver and driver < 525:
        return f"Update the driver to 525 or later, and take the build for CUDA 12: {_pip('cu126')}"
    if old_driver or capability < (7, 5):
        return f"Take the build for CUDA 12: {_pip('cu126')}"
    return f"Take the build for CUDA 13: {_pip('cu130')}"


def _pip(build: str) -> str:
    index = f"https://download.pytorch.org/whl/{build}"
    return f"`pip install --force-reinstall torch torchvision --index-url {index}`."
