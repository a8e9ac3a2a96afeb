"""The tasks that present a study: results.csv, the tables, the figures and the page.

Each table and figure depends on just the runs that it shows. The setting `only` narrows a study to
the runs of some of them, and `partial` leaves out the runs that are not finished.
"""

import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from pacssl.config.study_settings import StudySettings
from pacssl.report.layouts import FIGURES, LAYOUTS, OUTPUTS, TABLES, required_stages
from pacssl.report.study_file import RunEntry
from pacssl.store.kept import output_files_of
from pacssl.store.layout import STAGES, output_name
from pacssl.study.runs import Run
from pacssl.study.tasks import Task, upstream
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record

_HIDDEN_SETTINGS = {"datasets", "device", "downloads", "keep_weights", "only", "threads"}
_HIDDEN_SETTINGS |= {"figure_style", "table_width"}  # each makes only its own outputs stale
_FINAL_STAGES = ("probe", "certificate", "own_bounds")  # a run's other stages are upstream of these
_GENERAL_OUTPUTS = [name for name in (*TABLES, *FIGURES) if name not in LAYOUTS]
"""The tables and figures that every study has. The others are the papers'."""


class Presentation:
    """Plans the tasks that present `runs`, whose own tasks are `tasks`, by stage and name.

    `awaited` gives the search that an output takes as its input in place of a candidate's task.
    """

    def __init__(
        self,
        folder: Path,
        settings: StudySettings,
        defaults: Record,
        runs: list[Run],
        tasks: Mapping[tuple[str, str], Task],
        awaited: Mapping[Task, Task],
    ) -> None:
        self._folder, self._partial, self._awaited = folder, settings.partial, awaited
        self._table_width, self._style = settings.table_width, _read_style(settings)
        self._certified = {name for stage, name in tasks if stage == "certificate"}
        datasets = {run.data.name: run.data for run in runs}
        self._run_entries = {run.name: run.to_entry(settings) for run in runs}
        self._dataset_entries = {name: data.to_entry() for name, data in datasets.items()}
        sources = [data.identity | data.defaults for data in datasets.values()]
        shown = settings.model_dump(exclude=_HIDDEN_SETTINGS) | {"datasets": sources} | defaults
        self._settings = json.loads(json.dumps(shown))

        keys = ((stage, run.name) for run in runs for stage in _FINAL_STAGES)
        final = [tasks[key] for key in keys if key in tasks]
        inputs = self._inputs_by_output(tasks)
        included = _included_tasks(settings.only, inputs, final)
        complete = [name for name in OUTPUTS if inputs[name] and included.issuperset(inputs[name])]
        only = complete if len(included) < len(final) else []
        self._omitted_runs = {task.name for task in final if task.stored and task not in included}

        self._results = self._plan("results", [task for task in final if task in included], only)
        self._outputs = {name: self._plan(name, inputs[name]) for name in OUTPUTS}
        if only:
            for name in _GENERAL_OUTPUTS:
                narrowed = [task for task in inputs[name] if task in included]
                self._outputs[name] = self._plan(name, narrowed, only)
        possible = [name for name in OUTPUTS if inputs[name] or name in _GENERAL_OUTPUTS]
        wanted = [self._outputs[name] for name in possible if name in complete + _GENERAL_OUTPUTS]
        if all(run.classifier_alone for run in runs) and not settings.only:
            wanted = []  # the page is then a model card, which has no tables or figures
        report = Task(folder, "report", "", "report", {})
        report.connect({"results": self._results})
        report.input_lists["figures"] = [task for task in wanted if task.stage != "table"]

        self.tasks = [self._results, *(self._outputs[name] for name in possible), report]
        """The tasks that may be asked for."""
        self.targets = [self._results, *wanted, report]
        """The tasks that are made by default."""
        self._check_user_files()

    def stale_files(self) -> list[Path]:
        """Return the stored tables and figures that are stale, and that no job will remake."""
        others = (task for task in self._outputs.values() if task not in self.targets)
        stale = (task for task in others if not task.up_to_date)
        return [file for task in stale for file in output_files_of(task.record).replaceable()]

    def describe_omissions(self) -> list[str]:
        """Return lines that tell the user which stored results this run leaves out or removes."""
        lines = []
        if self._omitted_runs:
            lines.append(
                f"Until a run without `only`, the stale numbers of {len(self._omitted_runs)} runs "
                "are left out of results.csv and all tables."
            )
        if names := sorted({output_name(file) for file in self.stale_files()}):
            lines.append(
                f"These tables and figures lack current runs, and are removed: {', '.join(names)}."
            )
        return lines

    def _inputs_by_output(self, tasks: Mapping[tuple[str, str], Task]) -> dict[str, list[Task]]:
        """The certificates and probes that each table and figure shows."""
        entries = [RunEntry.model_validate(entry) for entry in self._run_entries.values()]
        return {
            name: [
                tasks[stage, run]
                for run, stages in required_stages(name, entries).items()
                for stage in sorted(stages)
                if (stage, run) in tasks
            ]
            for name in OUTPUTS
        }

    def _plan(self, name: str, shown: list[Task], only: list[str] | None = None) -> Task:
        """The task of `results`, a table or a figure. With `only`, it lists just the shown runs."""
        tasks_by_run = defaultdict(list)
        for task in shown:
            tasks_by_run[task.name].append(task)
        entries, records, inputs = [], {}, []
        searches = {self._run_entries[run]["search"] for run in tasks_by_run} - {None}
        for run, entry in self._run_entries.items():
            tasks = tasks_by_run.get(run, [])
            if entry["search"] in searches and run not in self._certified:
                entry = entry | {"selected": False}
            if self._partial and not all(task.up_to_date for task in tasks):
                stale = any(task.changes for task in upstream(tasks, originals=False))
                entries.append(entry | {"status": "stale" if stale else "missing"})
            elif tasks:
                entries.append(entry)
                records[run] = _record_paths(tasks)
                inputs += tasks
            elif not only or entry["search"] in searches:  # they say what a winner was chosen from
                entries.append(entry)
        outline = {
            "settings": self._settings | ({"only": only} if only else {}),
            "datasets": self._dataset_entries,
            "runs": entries,
            "records": records,
        }
        settings: Record = {"outline": outline}
        if name == "results":
            stage, name = "results", ""
        elif name in TABLES:
            stage = "table"
            settings |= {"name": name, "width": self._table_width}
        else:
            settings |= {"name": name, "style": self._style}
            stage, name = ("ratio_sweep", "") if name == "a1" else ("figure", name)
        inputs = list(dict.fromkeys(self._awaited.get(task, task) for task in inputs))
        return Task(self._folder, stage, name, stage, settings, input_lists={"runs": inputs})

    def _check_user_files(self) -> None:
        """Raise an error before any training if a user's file is where a job will write.

        Current tables are checked too, since `--delete-all-output` would delete them.
        """
        final = self._results.input_lists["runs"]
        due = [task for task in final if task.stage == "certificate" and not task.up_to_date]
        for task in (*due, *self.targets):
            output_files_of(task.record).check_replaceable()


def _read_style(settings: StudySettings) -> Record:
    """The user's style as rc keys. Planning thus refuses a faulty one, and notices an edit."""
    if not settings.figure_style:
        return {}
    from pacssl.report.figures.style import read_style  # Matplotlib is slow to import

    return read_style(settings.figure_style)


def _record_paths(final: list[Task]) -> list[str]:
    """The paths of all the records behind one run's final tasks, in the order of the stages."""
    paths, waiting = {}, list(final)
    while waiting:
        if (task := waiting.pop()).stage not in paths:
            paths[task.stage] = task.path
            waiting += task.inputs.values()
    return [paths[stage] for stage in STAGES if stage in paths]


def _included_tasks(only: list[str], inputs: dict[str, list[Task]], final: list[Task]) -> set[Task]:
    """The final tasks that `only` asks for, and the finished ones, so that no table is lost."""
    if unknown := [name for name in only if name not in OUTPUTS]:
        raise InputError(f"only: there is no {unknown[0]!r}. Use any of {', '.join(OUTPUTS)}.")
    if empty := [name for name in only if not inputs[name]]:
        available = ", ".join(name for name in OUTPUTS if inputs[name])
        raise InputError(f"only: this config has no run for {empty[0]}. It gives {available}.")
    included = {task for task in final if not only or task.up_to_date}
    return included.union(*(inputs[name] for name in only))
