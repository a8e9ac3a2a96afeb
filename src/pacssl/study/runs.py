"""The runs of a study, each with a readable name that its settings determine."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pacssl.augment.augmentation import own_augmentation
from pacssl.config.grid import encoder_at, grid, points, recipe_at, set_by_classes
from pacssl.config.recipe import Recipe
from pacssl.config.study_settings import StudySettings
from pacssl.data.shape import SIDES
from pacssl.losses.base import CONTEXT
from pacssl.losses.loss_settings import LossSettings
from pacssl.losses.registry import loss_of
from pacssl.study.datasets import Data, axes_of, listed_datasets, surveyed
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record, digest

# Runs that differ in these alone are candidates for one cell, and share its δ.
_SEARCHED = {"sigma", "learning_rate", "momentum"}


@dataclass
class Run:
    data: Data
    recipe: Recipe
    in_tables: bool = False
    alpha: float | None = None
    candidates: int = 1
    searches_loss: bool = False
    loss_asked: bool = False
    """The config names a loss for it."""
    set_by_classes: list[str] = field(default_factory=list)

    @cached_property
    def name(self) -> str:
        return self._name({})

    @cached_property
    def prior_name(self) -> str:
        return self._name({"posterior": True})

    @cached_property
    def cell(self) -> str:
        without: Record = {"seed": True, "prior": _SEARCHED, "posterior": _SEARCHED}
        data, loss, kind = self.data.naming, self.recipe.loss, ""
        if self.recipe.encoder.pretrained:  # these are candidates too, frozen or adapted
            without = dict.fromkeys(("seed", "prior", "posterior", "encoder"), True)
            data, kind = self.data.source, "p"
        if self.searches_loss:
            without["loss"] = True
            data = data | {"loss": [loss.name, loss.parameters.get("variant")]}
        return self._digest(without, data) + kind

    @property
    def classifier_alone(self) -> bool:
        return self.recipe.encoder.frozen and bool(self.data.survey.classes) and not self.loss_asked

    @property
    def search(self) -> tuple[str, int] | str:
        """Shared by the runs that divide δ. On a user's own data, any one may be kept."""
        return (
            self.data.survey.checksum
            if self.data.remembers_tries
            else (self.cell, self.recipe.seed)
        )

    @cached_property
    def contest(self) -> str:
        """Shared by the runs of which only the trial's best is certified."""
        if self.recipe.encoder.frozen and self.data.survey.classes:
            return digest([self.cell, self.recipe.seed, self.data.split])
        return self.name

    def described(self, study: StudySettings) -> Record:
        """Its entry in study.json."""
        recipe, loss = self.recipe, loss_of(self.recipe)
        weights = loss.parameters if recipe.loss.built_in else {}
        return {
            "name": self.name,
            "cell": self.cell,
            "dataset": self.data.name,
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
            "by_error": self.searches_loss,
        }

    def _digest(self, without: Record, data: Record | None = None) -> str:
        # Defaults are left out, so that a release that adds a setting renames no run.
        chosen = self.recipe.model_dump(exclude=without, exclude_defaults=True)
        return digest([data or self.data.naming, {k: v for k, v in chosen.items() if v != {}}])

    def _name(self, without: Record) -> str:
        loss, crop = self.recipe.loss, "crop" if self.recipe.augment.crop else "nocrop"
        own = loss.parameters if loss.built_in else {}
        weights = {key[0]: own.get(key) for key in ("beta", "lambda", "tau")}
        parts = [f"{key}{value:g}".replace("+", "") for key, value in weights.items() if value]
        title = re.sub(r"\W", "", loss.name.rpartition(":")[2], flags=re.ASCII)[:40]
        kind = ["classifier"] if self.classifier_alone else [title, *parts, crop]
        words = [self.data.settings.name, *kind, f"s{self.recipe.seed}"]
        return "-".join([*words, self._digest(without)[:8]])


def _names_its_loss(experiment: Record) -> bool:
    losses = points(experiment.get("loss") or {}, "loss")
    return all(not isinstance(loss, dict) or "name" in loss for loss in losses)


def _checked(recipe: Recipe, data: Data) -> Recipe:
    """Fit for the data, with users' classes imported and their parameters spelt in one way."""
    sizes = data.survey.sizes
    if not sizes["prior"]:  # there is nothing to learn a prior from
        prior = recipe.prior.model_copy(update={"kind": "random"})
        recipe = recipe.model_copy(update={"prior": prior})
    split = "prior" if sizes["prior"] else "certificate"
    if (images := sizes[split]) < recipe.batch_size and not recipe.encoder.frozen:
        raise InputError(
            f"batch_size: the {split} split of {data.name} has {images} images, fewer than "
            f"one batch of {recipe.batch_size}. Lower batch_size, or use more images."
        )
    if recipe.encoder.frozen and data.settings.prior_fraction == 0:
        raise InputError("prior_fraction: a frozen encoder needs a prior split. Set it above 0.")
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


def _grid_points(
    settings: StudySettings, defaults: Record, of_data: dict[str, Record]
) -> Iterator[tuple[str, Record, float | None, str]]:
    """Each with its data set before it, and then its α in the sweep and its place in the config."""
    wanted: list[tuple[str, Record, float | None]] = [
        (f"experiment {number}, " if len(settings.experiments) > 1 else "", experiment, None)
        for number, experiment in enumerate(settings.experiments, 1)
    ]
    for number, experiment in enumerate(settings.sweep.experiments, 1):
        wanted += [(f"sweep experiment {number}, ", experiment, a) for a in settings.sweep.alphas]
    if not wanted:
        raise InputError("experiments: there is nothing to run. Remove the key for a single run.")
    if "loss" in defaults and all(_names_its_loss(e) for _, e, _ in wanted):
        raise InputError(
            "loss: no run would use it, since every experiment names its own. Put it under "
            "`experiments`; a config without `datasets` has the demo's."
        )
    for where, experiment, alpha in wanted:
        own = {key: value for key, value in experiment.items() if key != "dataset"}
        for name in map(str, points(experiment.get("dataset", list(of_data)), "dataset")):
            if name not in of_data:
                raise InputError(f"{where}dataset: {name} is not among {', '.join(of_data)}.")
            for point in grid([defaults, of_data[name], own], where):
                yield name, point, alpha, where


def list_runs(settings: StudySettings, defaults: Record, folder: Path) -> list[Run]:
    """`folder` is the study's."""
    listed = listed_datasets(settings)
    every = list(_grid_points(settings, defaults, {name: d[1] for name, d in listed.items()}))
    datasets = defaultdict(list)
    for name, (cuts, own) in listed.items():
        encoders = [encoder_at(point, where) for on, point, _, where in every if on == name]
        for cut in cuts if encoders else ():
            datasets[name].append(
                Data(*surveyed(cut, encoders, settings, folder), own, axes_of(cuts))
            )
    runs: dict[str, Run] = {}
    on_data = ((data, entry) for entry in every for data in datasets[entry[0]])
    for data, (_, point, alpha, where) in on_data:
        recipe = recipe_at(point, len(data.survey.classes), where, alpha)
        run = Run(data, _checked(recipe, data), searches_loss=settings.search_loss)
        if settings.search_loss and not data.survey.classes:
            raise InputError(
                f"search_loss: it goes by the top-1 error, and {data.name} has no labels."
            )
        if alpha is not None and run.recipe.encoder.frozen:
            raise InputError(f"{where}encoder: a sweep trains, so it cannot be frozen.")
        run.loss_asked = "loss" in point
        run = runs.setdefault(run.name, run)
        run.in_tables, run.alpha = run.in_tables or alpha is None, alpha or run.alpha
        if alpha is None:
            run.set_by_classes = sorted({*run.set_by_classes, *set_by_classes(point)})
    contests = {run.contest: run for run in runs.values() if run.in_tables}
    searches = Counter(run.search for run in contests.values())
    for run in runs.values():
        run.candidates = searches[run.search] if run.in_tables else 1
    return list(runs.values())
