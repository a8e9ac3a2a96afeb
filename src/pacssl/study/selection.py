"""`only`: the part of a study that some tables or figures need."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pacssl.errors import InputError
from pacssl.papers.layouts import FIGURES, LAYOUTS, OUTPUTS, TABLES, needs
from pacssl.storage import Record
from pacssl.study.task import Task

Stages = dict[str, dict[str, Task]]
"""The tasks of each run, by stage."""

_BEFORE_PROBE = ("data", "prior", "posterior", "probe")
_FILES = {
    "tables": (TABLES, (".csv", ".md", ".tex")),
    "figures": (("a1", *FIGURES), (".png", ".pdf")),
}


@dataclass(frozen=True)
class Selection:
    stages: Stages
    outputs: list[str]
    """The tables and figures that have all their runs there. Empty: the study is whole."""
    stale: int = 0
    """How many runs have stale numbers that nothing asked for."""

    def makes(self, name: str) -> bool:
        return not self.outputs or name in self.outputs

    def losses(self, folder: Path) -> list[str]:
        """In words, what is taken away because it would pass for current."""
        stored = (name for name in LAYOUTS if (folder / "tables" / f"{name}.csv").exists())
        lost = {
            "runs with stale numbers that are left out of results.csv and all tables": self.stale,
            "tables that are removed": ", ".join(name for name in stored if not self.makes(name)),
        }
        return [f"Until a run without `only`, {what}: {n}." for what, n in lost.items() if n]


def select(only: list[str], described: list[Record], stages: Stages) -> Selection:
    """What is asked for and what is finished, so that a narrow run loses no current table."""
    if unknown := [name for name in only if name not in OUTPUTS]:
        raise InputError(f"only: there is no {unknown[0]!r}. Use any of {', '.join(OUTPUTS)}.")
    ends = {
        name: {
            (run, s) for run, last in needs(name, described).items() for s in last & {*stages[run]}
        }
        for name in OUTPUTS
    }
    if empty := [name for name in only if not ends[name]]:
        had = ", ".join(name for name in OUTPUTS if ends[name])
        raise InputError(f"only: this config has no run for {empty[0]}. It gives {had}.")
    stored = {(run, s) for run, s in set().union(*ends.values()) if stages[run][s].stored}
    kept = {(run, s) for run, s in stored if stages[run][s].settled}
    kept = kept.union(*(ends[name] for name in only))
    chosen = {
        run: {
            stage: task
            for stage, task in tasks.items()
            if ((run, "probe") in kept and stage in _BEFORE_PROBE)
            or ((run, "certificate") in kept and stage != "probe")
        }
        for run, tasks in stages.items()
    }
    outputs = [name for name in OUTPUTS if ends[name] and ends[name] <= kept]
    return Selection(
        {run: tasks for run, tasks in chosen.items() if tasks},
        [] if chosen == stages else outputs,
        stale=len({run for run, _ in stored - kept}),
    )


def targeted(targets: Iterable[str], folder: Path) -> dict[str, str]:
    """Those of Snakemake's targets that are files of a table or figure, each with its name."""
    found = {}
    for path in (Path(os.path.normpath(target)) for target in targets):
        if path.parent.parent == folder and path.parent.name in _FILES:
            names, suffixes = _FILES[path.parent.name]
            if path.stem not in names or path.suffix not in suffixes:
                raise InputError(
                    f"There is no {path}. The {path.parent.name} are {', '.join(names)}, each as "
                    f"{' or '.join(suffixes)}."
                )
            found[path.as_posix()] = path.stem
    return found
