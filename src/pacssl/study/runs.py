"""The runs of a study, each with a readable name that its settings determine."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pacssl.data.survey import Survey, survey
from pacssl.errors import InputError
from pacssl.schema import validated
from pacssl.settings.data import DataSettings
from pacssl.settings.grid import grid, points, recipe_at
from pacssl.settings.recipe import Recipe
from pacssl.settings.study import StudySettings
from pacssl.storage import Record, digest

# Runs that differ in these alone are candidates for one cell, and share its δ.
_SEARCHED = {"sigma", "learning_rate", "momentum"}


@dataclass(frozen=True)
class Data:
    settings: DataSettings
    survey: Survey
    defaults: Record

    @cached_property
    def identity(self) -> Record:
        """The settings that decide the pixels; where the files lie does not."""
        return self.settings.model_dump(exclude={"path", "labels", "title"}, exclude_defaults=True)

    @cached_property
    def folder(self) -> str:
        return f"{self.settings.name}-{digest(self.identity)[:6]}"


@dataclass
class Run:
    data: Data
    recipe: Recipe
    in_tables: bool = False
    alpha: float | None = None
    candidates: int = 1

    @cached_property
    def name(self) -> str:
        return self._name({})

    @cached_property
    def prior_name(self) -> str:
        return self._name({"posterior": True})

    @cached_property
    def cell(self) -> str:
        return self._digest({"seed": True, "prior": _SEARCHED, "posterior": _SEARCHED})

    def _digest(self, without: Record) -> str:
        # Defaults are left out, so that a release that adds a setting renames no run.
        chosen = self.recipe.model_dump(exclude=without, exclude_defaults=True)
        return digest([self.data.identity, {k: v for k, v in chosen.items() if v != {}}])

    def _name(self, without: Record) -> str:
        loss, crop = self.recipe.loss, "crop" if self.recipe.augment.crop else "nocrop"
        weights = {"b": loss.beta, "l": loss.lam, "t": loss.tau}
        parts = [f"{key}{value:g}".replace("+", "") for key, value in weights.items() if value]
        words = [self.data.settings.name, loss.name, *parts, crop, f"s{self.recipe.seed}"]
        return "-".join([*words, self._digest(without)[:8]])


def read_datasets(settings: StudySettings) -> dict[str, Data]:
    datasets: dict[str, Data] = {}
    for entry in map(dict, settings.datasets):
        defaults = entry.pop("defaults", None) or {}
        if not isinstance(defaults, dict):
            raise InputError("datasets.defaults: expected a block of `key: value` lines.")
        data = validated(DataSettings, entry, "datasets.", also=("defaults",))
        if data.name in datasets:
            raise InputError(f"datasets.name: {data.name} is listed twice. Give each its own name.")
        datasets[data.name] = Data(data, survey(data, Path(settings.downloads)), defaults)
    return datasets


def _names_its_loss(experiment: Record) -> bool:
    losses = points(experiment.get("loss") or {}, "loss")
    return all(not isinstance(loss, dict) or "name" in loss for loss in losses)


def list_runs(settings: StudySettings, defaults: Record, datasets: dict[str, Data]) -> list[Run]:
    wanted: list[tuple[str, Record, float | None]] = [
        (f"experiment {number}, " if len(settings.experiments) > 1 else "", experiment, None)
        for number, experiment in enumerate(settings.experiments, 1)
    ]
    for number, experiment in enumerate(settings.sweep.experiments, 1):
        wanted += [(f"sweep experiment {number}, ", experiment, a) for a in settings.sweep.alphas]
    if "loss" in defaults and wanted and all(_names_its_loss(e) for _, e, _ in wanted):
        raise InputError(
            "loss: no run would use it, since every experiment names its own. Put it under "
            "`experiments`; a config without `datasets` has the demo's."
        )
    runs: dict[str, Run] = {}
    for where, experiment, alpha in wanted:
        own = {key: value for key, value in experiment.items() if key != "dataset"}
        for name in points(experiment.get("dataset", list(datasets)), "dataset"):
            if str(name) not in datasets:
                raise InputError(f"{where}dataset: {name} is not among {', '.join(datasets)}.")
            data = datasets[str(name)]
            for point in grid([defaults, data.defaults, own], where):
                run = Run(data, recipe_at(point, len(data.survey.classes), where, alpha))
                run.recipe.check_fits(data.survey.sizes, str(name))
                run = runs.setdefault(run.name, run)
                run.in_tables, run.alpha = run.in_tables or alpha is None, alpha or run.alpha
    if not runs:
        raise InputError("experiments: there is nothing to run. Remove the key for a single run.")
    searches = Counter((run.cell, run.recipe.seed) for run in runs.values() if run.in_tables)
    for run in runs.values():
        run.candidates = searches[run.cell, run.recipe.seed] if run.in_tables else 1
    return list(runs.values())
