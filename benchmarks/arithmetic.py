"""This machine's speed on large matrix products, as an upper limit for the encoder's speed."""

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.baseline_network import encoder
from benchmarks.cases import MATRIX_SIDE, Case, Step
from pacssl.runtime.arithmetic import pick_precision
from pacssl.runtime.devices import pick_device


def build(case: Case) -> Step:
    """Return a step that multiplies two large matrices, in the case's precision."""
    device = pick_device()
    dtype = getattr(torch, pick_precision(case.precision, device))
    left, right, result = torch.randn(3, MATRIX_SIDE, MATRIX_SIDE, device=device, dtype=dtype)
    return lambda: torch.mm(left, right, out=result)


def facts(case: Case) -> dict[str, int]:
    """Count the operations that convolutions and linear layers need for one pair of views."""
    height, width, channels = case.shape
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        embeddings = encoder(case.dataset)(torch.empty(2, channels, height, width))
        if case.task == "train":
            embeddings.sum().backward()
    return {"operations_per_pair": counter.get_total_flops()}
