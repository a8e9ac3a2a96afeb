"""A process for each side of a comparison, idle until its turn.

pacssl tunes the allocator of its whole process, so the baseline cannot share one with it.
Separate processes also give each side its own peak memory.
"""

import resource
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from multiprocessing import get_context
from typing import Any, NamedTuple

from benchmarks.cases import Case, Step

_step: Step


class Turn(NamedTuple):
    """What one turn of a side measured."""

    steps_per_second: float
    peak_mb: float
    """The most host memory that the process has held so far."""


@contextmanager
def process() -> Iterator[ProcessPoolExecutor]:
    """Start a fresh interpreter, which keeps its state between calls."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as executor:
        yield executor


def prepare(side: str, case: Case) -> dict[str, Any]:
    """Build a side's step, warm it up, and return the `facts` of its module.

    A side is a function `module:function` in this package, or a module with a function `build`.
    """
    global _step
    name, _, function = side.partition(":")
    module = import_module(f"benchmarks.{name}")
    _step = getattr(module, function or "build")(case)
    _step()
    return module.facts(case) if hasattr(module, "facts") else {}


def take_turn(seconds: float) -> Turn:
    """Repeat the step for at least this long."""
    steps, start = 0, _clock()
    while not steps or time.perf_counter() - start < seconds:
        _step()
        steps += 1
    return Turn(steps / (_clock() - start), peak_mb())


def peak_mb() -> float:
    """Return the most memory that this process has held so far, in MB."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def _clock() -> float:
    import torch  # not at the top: the parent stays small, as its children inherit its peak

    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()
