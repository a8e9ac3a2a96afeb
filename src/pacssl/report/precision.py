"""The precision in which the networks behind a table's numbers compute."""

from collections import Counter
from collections.abc import Iterable

from pacssl.report.results import Cell, finished


def used(cells: Iterable[Cell]) -> list[str]:
    return sorted({run.precision for run in finished(cells) if run.precision})


def odd_one(cells: list[Cell]) -> str | None:
    """The rarest, if there are several."""
    counts = Counter(run.precision for run in finished(cells) if run.precision)
    return counts.most_common()[-1][0] if len(counts) > 1 else None


def marks(cells: list[Cell]) -> list[str]:
    """For each cell's heading; empty if they all agree."""
    return [" and ".join(used([cell])) for cell in cells] if len(used(cells)) > 1 else []


def notes(cells: list[Cell]) -> list[str]:
    found = used(cells)
    if len(found) < 2:
        return [f"The networks compute in {name}." for name in found]
    both = f"{' and '.join(found)}, as marked"
    if all(run.config.get("encoder.precision", "auto") != "auto" for run in finished(cells)):
        return [f"As the config asks, the networks compute in {both}."]
    return [
        f"Warning: these runs mix {both}, so a difference between them may come from rounding. "
        "Each certificate holds for its own network. Set encoder.precision to train them alike."
    ]
