"""The jobs that write a study's results, tables, figures and page, each from the runs it shows."""

import json
from collections.abc import Iterable
from pathlib import Path

from pacssl.config.study_settings import StudySettings
from pacssl.report.layouts import FIGURES, LAYOUTS, OUTPUTS, TABLES, needs
from pacssl.report.study_file import RunEntry
from pacssl.store.layout import STAGES
from pacssl.store.written import written_by
from pacssl.study.datasets import Data
from pacssl.study.runs import Run
from pacssl.study.task import Task, upstream
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record

_PRIVATE = {"datasets", "device", "downloads", "keep_weights", "only", "threads"}
_OF_EVERY_STUDY = [name for name in (*TABLES, *FIGURES) if name not in LAYOUTS]


class Presentation:
    """`ends` are each run's last tasks, by stage: its certificate and its probe."""

    def __init__(
        self,
        folder: Path,
        settings: StudySettings,
        defaults: Record,
        datasets: dict[str, Data],
        runs: list[Run],
        ends: dict[str, dict[str, Task]],
    ) -> None:
        self._folder, self._partial = folder, settings.partial
        self._described = {run.name: run.described(settings) for run in runs}
        self._datasets = {name: data.described() for name, data in datasets.items()}
        sources = [data.identity | data.defaults for data in datasets.values()]
        shown = settings.model_dump(exclude=_PRIVATE) | {"datasets": sources} | defaults
        self._settings = json.loads(json.dumps(shown))
        entries = [RunEntry.model_validate(entry) for entry in self._described.values()]
        needed = {
            name: [
                ends[run][stage]
                for run, stages in needs(name, entries).items()
                for stage in sorted(stages & ends[run].keys())
            ]
            for name in OUTPUTS
        }
        every = [task for own in ends.values() for task in own.values()]
        chosen = _chosen(settings.only, needed, every)
        whole = [name for name in OUTPUTS if needed[name] and chosen.issuperset(needed[name])]
        narrow = whole if len(chosen) < len(every) else []
        self._left_out = {task.name for task in every if task.stored and task not in chosen}
        self.results = self._task("results", [t for t in every if t in chosen], narrow)
        self.named = {name: self._task(name, needed[name]) for name in OUTPUTS}
        """Each table and figure. One without inputs may be asked of no study."""
        for name in _OF_EVERY_STUDY if narrow else ():
            self.named[name] = self._task(name, [t for t in needed[name] if t in chosen], narrow)
        self.possible = [name for name in OUTPUTS if needed[name] or name in _OF_EVERY_STUDY]
        self.wanted = [self.named[n] for n in self.possible if n in whole or n in _OF_EVERY_STUDY]
        if all(run.classifier_alone for run in runs) and not settings.only:
            self.wanted = []  # the card says it all
        figures = {"figures": [task for task in self.wanted if task.module == "figure"]}
        self.report = Task(folder, "report", "", "report", {}, {"results": self.results}, figures)
        self._refuse_foreign()

    def _refuse_foreign(self) -> None:
        """Stop before any training. Current tables count too: `--delete-all-output` takes them."""
        ends = self.results.lists["runs"]
        due = [task for task in ends if task.stage == "certificate" and not task.up_to_date]
        for task in (*due, self.results, *self.wanted, self.report):
            written_by(task.record).refuse_foreign()

    def outdated(self) -> list[Path]:
        """Stored tables and figures that would pass for current, and that no job will remake."""
        others = (task for task in self.named.values() if task not in self.wanted)
        stale = (task for task in others if not task.up_to_date)
        return [file for task in stale for file in written_by(task.record).replaceable()]

    def losses(self) -> list[str]:
        lines = []
        if self._left_out:
            lines.append(
                f"Until a run without `only`, the stale numbers of {len(self._left_out)} runs are "
                "left out of results.csv and all tables."
            )
        if names := sorted({file.stem for file in self.outdated()}):
            lines.append(f"These lack current runs, and are removed: {', '.join(names)}.")
        return lines

    def _task(self, name: str, ends: list[Task], only: list[str] | None = None) -> Task:
        """With `only`, the study is narrowed to the runs of `ends`."""
        by_run: dict[str, list[Task]] = {}
        for task in ends:
            by_run.setdefault(task.name, []).append(task)
        runs, records, inputs = [], dict[str, list[str]](), []
        for run, entry in self._described.items():
            own = by_run.get(run, [])
            if self._partial and not all(task.up_to_date for task in own):
                stale = any(task.stored and task.changes for task in upstream(own, originals=False))
                runs.append(entry | {"status": "stale" if stale else "missing"})
            elif own or not only:
                runs.append(entry)
                records |= {run: _paths(own)} if own else {}
                inputs += own
        settings = self._settings | ({"only": only} if only else {})
        outline = {
            "settings": settings,
            "datasets": self._datasets,
            "runs": runs,
            "records": records,
        }
        lists = {"runs": inputs}
        if name == "results":
            return Task(self._folder, name, "", name, {"outline": outline}, {}, lists)
        module, given = "table" if name in TABLES else "figure", {"name": name, "outline": outline}
        stage, own_name = ("ratio_sweep", "") if name == "a1" else (module, name)
        return Task(self._folder, stage, own_name, module, given, {}, lists)


def _paths(ends: Iterable[Task]) -> list[str]:
    """Of one run's records, in the order of the stages."""
    own = {task.stage: task for end in ends for task in (end, *end.inputs.values())}
    own |= {stage: task for near in list(own.values()) for stage, task in near.inputs.items()}
    return [own[stage].path for stage in STAGES if stage in own]


def _chosen(only: list[str], needed: dict[str, list[Task]], every: list[Task]) -> set[Task]:
    """What is asked for and what is finished, so that a narrow run loses no current table."""
    if unknown := [name for name in only if name not in OUTPUTS]:
        raise InputError(f"only: there is no {unknown[0]!r}. Use any of {', '.join(OUTPUTS)}.")
    if empty := [name for name in only if not needed[name]]:
        had = ", ".join(name for name in OUTPUTS if needed[name])
        raise InputError(f"only: this config has no run for {empty[0]}. It gives {had}.")
    finished = {task for task in every if not only or task.up_to_date}
    return finished.union(*(needed[name] for name in only))
