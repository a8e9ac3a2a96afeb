"""Every job of a study. Each stage is given only the settings that it uses."""

import os
from pathlib import Path
from typing import Any

from pacssl.losses.simclr import SimCLR
from pacssl.papers.published import ALPHAS, epsilon
from pacssl.plugins import split_import_path
from pacssl.settings.study import StudySettings
from pacssl.storage import Record
from pacssl.study.fingerprint import code_fingerprint, module_fingerprint
from pacssl.study.runs import Data, Run, list_runs, read_datasets
from pacssl.study.task import Task

_WITH_WEIGHTS = ("prior", "pilot", "posterior")
_KEPT = ("data", "prior", "posterior")


class Plan:
    def __init__(self, config: dict[str, Any], scripts: Path) -> None:
        self.settings, defaults = StudySettings.split(config)
        self.folder, self._scripts = Path("results") / self.settings.study, scripts
        self.datasets = read_datasets(self.settings)
        self.runs = list_runs(self.settings, defaults, self.datasets)
        self.tasks: dict[tuple[str, str], Task] = {}
        """By stage and by the name of its folder, which is empty for the study's own."""
        self._add_report({run.name: self._add_run(run) for run in self.runs}, defaults)

    @property
    def has_sweep(self) -> bool:
        return bool(self.settings.sweep.experiments)

    def named_and_after(self, names: set[str]) -> set[Task]:
        """The tasks named by their stage or by one of their files, and all that they feed."""
        paths = {Path(os.path.relpath(name)) for name in names}
        found: set[Task] = set()
        for task in self.tasks.values():  # a task comes after its inputs
            named = task.stage in names or paths.intersection(task.files)
            if named or not found.isdisjoint(task.inputs.values()):
                found.add(task)
        return found

    def _add(self, stage: str, name: str, record: str, settings: Record, **inputs: Task) -> Task:
        if (stage, name) not in self.tasks:
            files = [self.folder / record]
            files += [files[0].with_suffix(".safetensors")] * (stage in _WITH_WEIGHTS)
            files += [
                files[0].with_name(f) for f in ("labels.npy", "images.npy") if stage == "data"
            ]
            files += [files[0].with_name("certificates")] * (stage == "certificate")
            code = code_fingerprint(self._scripts / f"{stage}.py")
            keep = self.settings.keep_weights and stage in _KEPT
            self.tasks[stage, name] = Task(stage, files, settings, inputs, code, keep)
        return self.tasks[stage, name]

    def _add_data(self, data: Data) -> Task:
        settings = {"data": data.identity, "source_checksum": data.survey.checksum}
        return self._add("data", data.folder, f"data/{data.folder}/dataset.json", settings)

    def _add_run(self, run: Run) -> dict[str, Task]:
        study, encoder = self.settings, run.recipe.encoder
        tasks = {"data": self._add_data(run.data)}
        recipe: Record = {"recipe": run.recipe.model_dump()}
        if not encoder.built_in:
            recipe["encoder_code"] = self._encoder_code(run)
        early = recipe | {"recipe": run.recipe.model_dump(exclude={"posterior"})}

        def add(stage: str, settings: Record, *needs: str) -> None:
            kind, name = ("priors", run.prior_name) if settings is early else ("runs", run.name)
            inputs = {need: tasks[need] for need in needs if need in tasks}
            tasks[stage] = self._add(stage, name, f"{kind}/{name}/{stage}.json", settings, **inputs)

        add("prior", early, "data")
        add("posterior", recipe, "data", "prior")
        if run.data.survey.classes:
            add("probe", recipe | {"probe": study.probe.model_dump()}, "data", "posterior")
        if run.in_tables:
            add("pilot", early, "data", "prior")
            loss, delta = run.recipe.build_loss(), study.certificate.delta
            epsilons = [epsilon(loss, a, delta) for a in ALPHAS] if isinstance(loss, SimCLR) else []
            measure = recipe | {"measure": study.measure.model_dump(), "epsilons": epsilons}
            add("measure", measure, "data", "prior", "pilot", "posterior")
            if run.data.survey.classes:
                add("sigma", recipe | {"sigma": study.sigma.model_dump()}, "data", "posterior")
            choice = {"certificate": study.certificate.model_dump(), "candidates": run.candidates}
            add("certificate", choice, "measure", "sigma")
        return tasks

    def _encoder_code(self, run: Run) -> str:
        code = module_fingerprint(split_import_path(run.recipe.encoder.name)[0])
        record = self.folder / "priors" / run.prior_name / "prior.json"
        stored = Task("prior", [record], {}, {}, "").stored if self.settings.keep_weights else None
        return stored["settings"]["encoder_code"] if stored else code

    def _add_report(self, tasks: dict[str, dict[str, Task]], defaults: Record) -> None:
        study = self.settings
        labels = {task: f"{stage}/{name}" for (stage, name), task in self.tasks.items()}
        inputs = {
            label: task for task, label in labels.items() if not study.partial or task.settled
        }
        shown = {"datasets": True, "device": True, "downloads": True, "keep_weights": True}
        datasets = {
            name: {"title": data.settings.title, "label": f"data/{data.folder}"}
            | {key: getattr(data.survey, key) for key in ("classes", "shape", "sizes")}
            for name, data in self.datasets.items()
        }
        runs = [
            _describe(run, study) | {"labels": {s: labels[t] for s, t in tasks[run.name].items()}}
            for run in self.runs
        ]
        sources = [data.identity | data.defaults for data in self.datasets.values()]
        settings = {
            "study": study.model_dump(exclude=shown) | {"datasets": sources} | defaults,
            "datasets": datasets,
            "runs": runs,
            "stamps": {label: task.stamp for label, task in inputs.items()},
            "stale": [label for t, label in labels.items() if label not in inputs and t.stored],
        }
        made = {"results": self._add("results", "", "study.json", settings, **inputs)}
        for stage in ("tables", "figures", *["ratio_sweep"] * self.has_sweep, "report"):
            needs = made if stage == "report" else {"results": made["results"]}
            made[stage] = self._add(stage, "", f".stamps/{stage}.json", {}, **needs)


def _describe(run: Run, study: StudySettings) -> Record:
    recipe, loss = run.recipe, run.recipe.loss
    return {
        "name": run.name,
        "cell": run.cell,
        "dataset": run.data.settings.name,
        "loss": loss.name,
        **loss.model_dump(exclude={"name"}),
        "crop": recipe.augment.crop,
        "seed": recipe.seed,
        "encoder": recipe.encoder.name,
        "head": recipe.encoder.head,
        "dim": recipe.encoder.dim,
        "batch_size": recipe.batch_size,
        "prior_kind": recipe.prior.kind,
        "prior_epochs": 0 if recipe.prior.kind == "random" else recipe.prior.epochs,
        "posterior_epochs": recipe.posterior.epochs,
        "passes": study.measure.passes,
        "in_tables": run.in_tables,
        "alpha": run.alpha,
    }
