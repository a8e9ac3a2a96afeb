"""Which GPUs the installed PyTorch can use, and what to install where it cannot."""

import os
import re
import subprocess
import warnings

import torch

from pacssl.utils.errors import InputError

_HIDING = ("", "-1", "NoDevFiles")  # values of CUDA_VISIBLE_DEVICES; the last is Slurm's
_OR_CPU = "To compute on the CPU instead, set `device` to cpu."


class UnreachableCard(InputError):
    """The machine has a GPU that PyTorch does not see."""


def usable_cards(only: int | None = None) -> list[int]:
    """Empty only where the machine shows no GPU. If it has some and none works, this says why."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if not torch.cuda.is_available():
            _refuse_unreachable([str(warning.message) for warning in caught])
            return []
        cards = range(torch.cuda.device_count())
        if only is not None and only not in cards:
            seen = ", ".join(f"cuda:{card}" for card in cards)
            raise InputError(f"There is no cuda:{only}. PyTorch sees {seen}.")
        asked = cards if only is None else [only]
        if usable := [card for card in asked if _has_kernels(card)]:
            return usable
    major, minor = capability = torch.cuda.get_device_capability(asked[0])
    raise InputError(
        f"The {torch.cuda.get_device_name(asked[0])} has compute capability {major}.{minor}, and "
        f"PyTorch {torch.__version__} has kernels only for "
        f"{', '.join(torch.cuda.get_arch_list())}. {_remedy(capability, None)} {_OR_CPU}"
    )


def _has_kernels(card: int) -> bool:
    """Machine code serves later cards of its own generation, and PTX all later ones."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    capability = torch.cuda.get_device_capability(card)
    return not built or any(  # AMD's builds name their cards otherwise
        (int(major), int(minor)) <= capability and (kind != "sm" or int(major) == capability[0])
        for kind, major, minor in built
    )


def _refuse_unreachable(warned: list[str]) -> None:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in _HIDING:
        return
    # PyTorch warns once in a process, and a build for the CPU never does. So ask the driver too.
    complaint = next((text for text in warned if text.startswith("CUDA initialization")), "")
    name, driver = _reported("name"), _reported("driver_version")
    if not (name or complaint):
        return
    card = f"the {name} (driver {driver})" if name else "this machine's GPU"
    capability = tuple(map(int, re.findall(r"\d+", _reported("compute_cap"))))
    generation = int(found[0]) if (found := re.match(r"\d+", driver)) else 0
    needed = {"12": 525, "13": 580}.get(str(torch.version.cuda).partition(".")[0], 0)
    if not torch.version.cuda:
        fault = f"It is a build for the CPU. {_remedy(capability, generation)}"
    elif 0 < generation < needed or "too old" in complaint:
        fault = (
            f"The driver is too old for its CUDA {torch.version.cuda}. "
            f"{_remedy(capability, generation)}"
        )
    else:
        said = complaint.partition(" (Triggered internally")[0] or "CUDA finds no card"
        fault = f"{said.rstrip('.')}. Check the driver, and CUDA_VISIBLE_DEVICES."
    raise UnreachableCard(f"PyTorch {torch.__version__} cannot use {card}. {fault}")


def _reported(field: str) -> str:
    """What NVIDIA's driver says of the first card; empty if there is none."""
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.partition("\n")[0].strip()


def _remedy(capability: tuple[int, ...], driver: int | None) -> str:
    """`driver` is None if it is known to work, and 0 if nothing is known of it."""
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


def _pip(wheel: str) -> str:
    index = f"https://download.pytorch.org/whl/{wheel}"
    return f"`pip install --force-reinstall torch torchvision --index-url {index}`."
