"""Time several implementations of a case in turns, so that a busy machine slows them all alike.

Each implementation is a "side"; see `worker.prepare`. pacssl's is the module `product`.
"""

from collections.abc import Iterable
from contextlib import ExitStack
from importlib.util import find_spec
from statistics import median
from typing import Any

from benchmarks import worker
from benchmarks.cases import MATRIX_SIDE, Case
from benchmarks.worker import Turn


def compare(case: Case, rounds: int) -> dict[str, Any]:
    """Time a case's sides, and summarise their speeds."""
    return summarise(case, *take_turns(_sides(case), case, rounds))


def take_turns(
    sides: Iterable[str], case: Case, rounds: int, seconds: float = 0.5
) -> tuple[dict[str, list[Turn]], dict[str, Any]]:
    """Give each side `rounds` turns of so many seconds. Returns their turns and their facts."""
    with ExitStack() as stack:
        processes = {side: stack.enter_context(worker.process()) for side in sides}
        starts = {side: p.submit(worker.prepare, side, case) for side, p in processes.items()}
        facts = {key: value for start in starts.values() for key, value in start.result().items()}
        turns: dict[str, list[Turn]] = {side: [] for side in processes}
        for _ in range(rounds):
            for side, process in processes.items():
                turns[side].append(process.submit(worker.take_turn, seconds).result())
    return turns, facts


def summarise(case: Case, turns: dict[str, list[Turn]], facts: dict[str, Any]) -> dict[str, Any]:
    """Return each side's speed, and pacssl's ratio to it: the median of the rounds' ratios."""
    rates = {side: [turn.steps_per_second for turn in taken] for side, taken in turns.items()}

    def ratios(side: str) -> list[float]:
        return [ours / theirs for ours, theirs in zip(rates["product"], rates[side], strict=True)]

    result: dict[str, Any] = {"ratio": median(ratios("baseline")), "ratios": ratios("baseline")}
    for side in turns:
        if side != "arithmetic":
            result[side] = {
                "pairs_per_second": median(rates[side]) * case.batch_size,
                "peak_mb": turns[side][-1].peak_mb,
            }
    if "with_kornia" in turns:
        result["ratio_to_kornia"] = median(ratios("with_kornia"))
    if "arithmetic" in turns:
        best = max(rates["arithmetic"]) * 2 * MATRIX_SIDE**3
        achieved = result["product"]["pairs_per_second"] * facts["operations_per_pair"]
        result |= {"matrix_gflops": best / 1e9, "matrix_share": achieved / best}
    return result | facts


def _sides(case: Case) -> list[str]:
    if case.task != "augment":
        return ["baseline", "product", "arithmetic"]
    return ["baseline", "product", *(["with_kornia"] if find_spec("kornia") else [])]
