"""The runs of a study, each with a readable name that its settings determine."""

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pacssl.augment.augmentation import own_augmentation
from pacssl.data.shape import SIDES
from pacssl.data.survey import Survey, survey
from pacssl.errors import InputError
from pacssl.losses.base import CONTEXT
from pacssl.losses.registry import loss_of
from pacssl.schema import validated
from pacssl.settings.data import DataSettings
from pacssl.settings.grid import (
    grid,
    points,
    recipe_at,
    set_by_classes,
)
from pacssl.settings.loss import LossSettings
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
        data = self.settings
        # With groups, an unset fraction follows their number, so even the default says something.
        stated = {"prior_fraction"} & data.model_fields_set if self.grouped else set()
        changed = data.model_dump(exclude={"path", "labels", "title"}, exclude_defaults=True)
        return changed | data.model_dump(include=stated)

    @property
    def grouped(self) -> bool:
        return bool(self.settings.group or self.settings.group_pattern)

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
    set_by_classes: list[str] = field(default_factory=list)

    @cached_property
    def name(self) -> str:
        return self._name({})

    @cached_property
    def prior_name(self) -> str:
        return self._name({"posterior": True})

    @cached_property
    def cell(self) -> str:
        searched: Record = {"seed": True, "prior": _SEARCHED, "posterior": _SEARCHED}
        if not self.recipe.encoder.pretrained:
            return self._digest(searched)
        # Pretrained encoders are candidates too, frozen or adapted.
        return self._digest({"seed": True, "prior": True, "posterior": True, "encoder": True}) + "p"

    def described(self, study: StudySettings) -> Record:
        """Its entry in study.json."""
        recipe, loss = self.recipe, loss_of(self.recipe)
        weights = loss.parameters if recipe.loss.built_in else {}
        return {
            "name": self.name,
            "cell": self.cell,
            "dataset": self.data.settings.name,
            "loss": recipe.loss.name,
            "loss_title": loss.short or loss.title or type(loss).__name__,
            "parameters": loss.parameters,
            **{key: weights.get(key) for key in ("beta", "lambda", "tau", "variant")},
            "crop": recipe.augment.crop,
            "seed": recipe.seed,
            "encoder": recipe.encoder.name,
            "pretrained": recipe.encoder.pretrained,
            "frozen": recipe.encoder.frozen,
            "head": recipe.encoder.head,
            "dim": recipe.encoder.dim,
            "batch_size": recipe.batch_size,
            "prior_kind": recipe.prior.kind,
            "prior_epochs": 0 if recipe.prior.kind == "random" else recipe.prior.epochs,
            "posterior_epochs": recipe.posterior.epochs,
            "recipe": recipe.model_dump(mode="json"),
            "passes": study.measure.passes,
            "in_tables": self.in_tables,
            "alpha": self.alpha,
        }

    def _digest(self, without: Record) -> str:
        # Defaults are left out, so that a release that adds a setting renames no run.
        chosen = self.recipe.model_dump(exclude=without, exclude_defaults=True)
        return digest([self.data.identity, {k: v for k, v in chosen.items() if v != {}}])

    def _name(self, without: Record) -> str:
        loss, crop = self.recipe.loss, "crop" if self.recipe.augment.crop else "nocrop"
        own = loss.parameters if loss.built_in else {}
        weights = {key[0]: own.get(key) for key in ("beta", "lambda", "tau")}
        parts = [f"{key}{value:g}".replace("+", "") for key, value in weights.items() if value]
        title = re.sub(r"\W", "", loss.name.rpartition(":")[2], flags=re.ASCII)[:40]
        words = [self.data.settings.name, title, *parts, crop, f"s{self.recipe.seed}"]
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
        found, asked = survey(data, Path(settings.downloads)), settings.certificate
        if (asked.max_error or asked.coverage) and not found.classes:
            raise InputError(
                f"certificate: max_error and coverage need labels, and {data.name} has none."
            )
        datasets[data.name] = Data(data, found, defaults)
    return datasets


def _names_its_loss(experiment: Record) -> bool:
    losses = points(experiment.get("loss") or {}, "loss")
    return all(not isinstance(loss, dict) or "name" in loss for loss in losses)


def _checked(recipe: Recipe, data: Data) -> Recipe:
    """Fit for the data, with users' classes imported and their parameters spelt in one way."""
    sizes = data.survey.sizes
    recipe.check_fits({"prior": sizes["prior"]} if data.grouped else sizes, data.settings.name)
    own_augmentation(recipe.augment)
    if recipe.encoder.published and not data.settings.size and data.survey.shape[0] == SIDES[-1]:
        raise InputError(
            f"datasets.size: {data.settings.name} would be stored at {SIDES[-1]} pixels, fewer "
            f"than {recipe.encoder.name} can use. Set `size`; 256 suits most models."
        )
    if recipe.loss.built_in:
        return recipe
    own = loss_of(recipe).model_dump(mode="json", exclude=CONTEXT, exclude_defaults=True)
    return recipe.model_copy(update={"loss": LossSettings(name=recipe.loss.name, **own)})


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
            if not (data := datasets.get(str(name))):
                raise InputError(f"{where}dataset: {name} is not among {', '.join(datasets)}.")
            for point in grid([defaults, data.defaults, own], where):
                run = Run(
                    data, _checked(recipe_at(point, len(data.survey.classes), where, alpha), data)
                )
                if alpha is not None and run.recipe.encoder.frozen:
                    raise InputError(f"{where}encoder: a sweep trains, so it cannot be frozen.")
                run = runs.setdefault(run.name, run)
                run.in_tables, run.alpha = run.in_tables or alpha is None, alpha or run.alpha
                if alpha is None:
                    run.set_by_classes = sorted({*run.set_by_classes, *set_by_classes(point)})
    if not runs:
        raise InputError("experiments: there is nothing to run. Remove the key for a single run.")
    searches = Counter((run.cell, run.recipe.seed) for run in runs.values() if run.in_tables)
    for run in runs.values():
        run.candidates = searches[run.cell, run.recipe.seed] if run.in_tables else 1
    return list(runs.values())
