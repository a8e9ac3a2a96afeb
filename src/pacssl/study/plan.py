"""Every job of a study. Each stage is given only the settings that it uses."""

import json
import os
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

from pacssl.errors import InputError
from pacssl.losses.registry import loss_of
from pacssl.papers.assessment import epsilons
from pacssl.settings.study import StudySettings
from pacssl.storage import Record, file_digest
from pacssl.study.fingerprint import stage_code
from pacssl.study.job import Job, Machine
from pacssl.study.places import STAGES
from pacssl.study.records import read_stored, signature, source_paths
from pacssl.study.runs import Data, Run, list_runs, read_datasets
from pacssl.study.selection import Selection, select
from pacssl.study.task import Task
from pacssl.study.twins import pair_twins, with_originals


class Plan:
    def __init__(self, config: dict[str, Any]) -> None:
        self.settings, defaults = StudySettings.split(config)
        self.folder = self.settings.folder
        self.datasets = read_datasets(self.settings)
        self.runs = list_runs(self.settings, defaults, self.datasets)
        self.tasks: dict[tuple[str, str], Task] = {}
        """By stage and by the name of its folder, which is empty for the study's own."""
        stages = {run.name: self._add_run(run) for run in self.runs}
        self.selection = Selection(stages, [])
        if self.settings.only:
            described = [run.described(self.settings) for run in self.runs]
            self.selection = select(self.settings.only, described, stages)
        self._keep({task for tasks in self.selection.stages.values() for task in tasks.values()})
        self._add_report(self.selection.stages, defaults)
        for data in self.datasets.values():
            self._refuse_other_source(data)

    @property
    def has_sweep(self) -> bool:
        return bool(self.settings.sweep.experiments) and self.selection.makes("a1")

    def named(self, names: set[str]) -> set[Task]:
        """The tasks named by their stage, their rule or one of their files."""
        paths = {Path(os.path.relpath(name)) for name in names}
        by_rule = {task for task in self.tasks.values() if {task.stage, task.rule} & names}
        return by_rule | {task for task in self.tasks.values() if paths.intersection(task.files)}

    def with_later(self, tasks: set[Task]) -> set[Task]:
        found = set(tasks)
        for task in self.tasks.values() if tasks else ():  # a task comes after its inputs
            if not found.isdisjoint(task.sources.values()):
                found.add(task)
        return found

    def changes(self) -> list[str]:
        """In words, what has changed since the stored results were made."""
        changed = [task for task in self.tasks.values() if task.changes]
        counts = Counter((task.stage, "; ".join(task.changes[:4])) for task in changed)
        lines = [
            f"  {stage}{f' ({n} jobs)' * (n > 1)}: {why}" for (stage, why), n in counts.items()
        ]
        if any(STAGES[task.stage].trains for task in self.with_later(set(changed))):
            lines.append(
                "A stage whose settings, code and decoded images turn out as before reuses its "
                "result. Old weights are kept; keep_weights=true accepts them after a code change."
            )
        lines = ["Since the stored results were made:", *lines] if lines else []
        return lines + self.selection.losses(self.folder)

    def job(self, task: Task, needs: list[str], forced: bool = False) -> Job:
        """`needs` are the labels that the stage's rule reads. A run may lack some stages."""
        study = self.settings
        data = [data.settings for data in self.datasets.values() if data.folder == task.name]
        machine = Machine(
            device=study.device,
            downloads=Path(study.downloads),
            source=data[0].model_dump(include={"path", "labels"}) if data else {},
        )
        return Job(
            stage=task.stage,
            output=task.record,
            given=task.settings,
            paths={label: task.related[label].record for label in needs if label in task.related},
            original_paths={stage: other.record for stage, other in task.originals.items()},
            expected={k: signature(t.settings, t.code) for k, t in task.related.items()}
            if task.stage == "results"
            else {},
            any_code=task.any_code,
            forced=forced,
            machine=machine,
        )

    def _add(self, stage: str, name: str, settings: Record, related: dict[str, Task]) -> Task:
        if (stage, name) not in self.tasks:
            record = self.folder / STAGES[stage].record.format(name=name)
            any_code = self.settings.keep_weights and (STAGES[stage].trains or stage == "data")
            self.tasks[stage, name] = Task(stage, name, record, settings, related, any_code)
        return self.tasks[stage, name]

    def _add_run(self, run: Run) -> dict[str, Task]:
        study, measure, labelled = self.settings, self.settings.measure, run.data.survey.classes
        recipe = {"recipe": run.recipe.model_dump(mode="json")}
        early = {"recipe": run.recipe.model_dump(mode="json", exclude={"posterior"})}
        stage_code("prior", early)  # refuses a user's module that cannot be found
        fixed = {"passes": measure.fixed_passes, "test_passes": measure.test_passes}
        wanted: dict[str, Record] = {
            "data": {"data": run.data.identity, "source_checksum": run.data.survey.checksum},
            "prior": early | _weights_file(run),
        }
        trains = not run.recipe.encoder.frozen
        if trains:
            wanted["posterior"] = recipe
        if trains and labelled:
            wanted["probe"] = recipe | {"probe": study.probe.model_dump()}
        if run.in_tables:
            wanted |= {"pilot": early, "holdout": early | fixed}
            if trains:
                wanted["drawn"] = recipe | fixed
            if trains and measure.passes:
                wanted["measure"] = recipe | fixed | {"passes": measure.passes}
                wanted["measure"]["epsilons"] = epsilons(
                    loss_of(run.recipe), study.certificate.delta
                )
            if trains and labelled:
                wanted["sigma"] = recipe | {"sigma": study.sigma.model_dump()}
            choice = {"candidates": run.candidates, "set_by_classes": run.set_by_classes}
            choice |= {"certificate": study.certificate.model_dump(), "passes": measure.passes}
            wanted["certificate"] = recipe | choice
        tasks: dict[str, Task] = {}
        names = {"data": run.data.folder, "priors": run.prior_name, "runs": run.name}
        for stage, settings in wanted.items():
            name = names[STAGES[stage].record.partition("/")[0]]
            tasks[stage] = self._add(stage, name, settings, tasks)
        return tasks

    def _keep(self, wanted: set[Task]) -> None:
        """Drop the other tasks, but for those whose training a twin takes."""
        pair_twins(self.tasks.values(), wanted)
        kept = with_originals(wanted)
        self.tasks = {key: task for key, task in self.tasks.items() if task in kept}
        lent = {task.name for task in kept - wanted}
        self.runs = [
            run
            for run in self.runs
            if run.name in self.selection.stages or (lent and lent & {run.name, run.prior_name})
        ]

    def _add_report(self, tasks: dict[str, dict[str, Task]], defaults: Record) -> None:
        study, labels = self.settings, {t: f"{t.stage}/{t.name}" for t in self.tasks.values()}
        inputs = {label: t for t, label in labels.items() if not study.partial or t.settled}
        sources = [data.identity | data.defaults for data in self.datasets.values()]
        hidden = {"datasets", "device", "downloads", "keep_weights", "only"}
        planned = {
            "datasets": {
                name: {"title": data.settings.title, "label": f"data/{data.folder}"}
                | {key: getattr(data.survey, key) for key in ("classes", "shape", "sizes")}
                for name, data in self.datasets.items()
            },
            "runs": [
                run.described(study) | {"labels": [labels[t] for t in tasks[run.name].values()]}
                for run in self.runs
                if run.name in tasks
            ],
            "inputs": list(inputs),
            "stale": [label for t, label in labels.items() if label not in inputs and t.stored],
        }
        shown = study.model_dump(exclude=hidden) | {"datasets": sources} | defaults
        shown |= {"only": self.selection.outputs} if self.selection.outputs else {}
        settings = json.loads(json.dumps({"study": shown, "plan": planned}))
        made = {"results": self._add("results", "", settings, inputs)}
        for stage in ("tables", "figures", *["ratio_sweep"] * self.has_sweep, "report"):
            made[stage] = self._add(stage, "", {}, made)

    def _refuse_other_source(self, data: Data) -> None:
        """Two sources of images with one name must not replace each other's results."""
        for manifest in (self.folder / ".stamps").glob(f"{data.settings.name}-??????/dataset.json"):
            before = read_stored(manifest, "data").provenance
            if not (before.source and data.settings.path):
                continue
            moved = set(before.source[:2]).isdisjoint(source_paths(data.settings.path))
            other = before.settings["source_checksum"] != data.survey.checksum
            if moved and other and Path(before.source[0]).exists():
                raise InputError(
                    f"The study {self.settings.study} here is of {before.source[0]}, and "
                    f"{data.settings.path} holds other images. Give `study` or the data set "
                    "another name, or give --out another folder."
                )


def _weights_file(run: Run) -> Record:
    if not (path := run.recipe.encoder.weights):
        return {}
    if not Path(path).is_file():
        raise InputError(f"encoder.weights: {path} is not a file.")
    return {"weights_checksum": _file_digest(Path(path).resolve(), Path(path).stat().st_mtime_ns)}


@cache
def _file_digest(path: Path, modified: int) -> str:
    return file_digest(path)
