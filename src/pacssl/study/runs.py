"""The runs of a study: one for each recipe on each data set, named after its settings."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pacssl.augment.augmentation import build_custom_step
from pacssl.config.grid import encoder_at, grid, points, recipe_at, set_by_classes
from pacssl.config.recipe import Recipe, loss_of
from pacssl.config.study_settings import StudySettings
from pacssl.data.headers import SIDES
from pacssl.evaluation.sample import FOLDS
from pacssl.losses.loss import CONTEXT
from pacssl.losses.registry import LossSettings, free_weight
from pacssl.store.layout import STAGES
from pacssl.study.datasets import ListedDataset, PlannedDataset, list_datasets
from pacssl.training.fit_settings import PosteriorSettings
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record, digest

# Runs that differ in these alone are candidates for one cell of a table, and share its δ.
_SEARCHED = {"sigma", "learning_rate", "momentum"}


@dataclass
class Run:
    """One recipe on one data set."""

    data: PlannedDataset
    recipe: Recipe
    in_tables: bool = False
    """Whether an experiment asks for it. A run that only the sweep asks for is not certified."""
    alpha: float | None = None
    """In the sweep, its ratio of the loss's weights as a multiple of the SL-ratio."""
    candidates: int = 1
    """The number of runs that share its δ, itself included."""
    search: str | None = None
    """The name of the search by halving that it must win in order to be certified, if any."""
    searches_loss: bool = False
    """Whether runs with other parameters of the loss are candidates for its cell too."""
    names_a_loss: bool = False
    """Whether the config gives it a loss, rather than leaving the default."""
    set_by_classes: list[str] = field(default_factory=list)
    """The parameters of the loss that were derived from the number of classes."""

    @cached_property
    def name(self) -> str:
        """The name of its folder in the study's `runs/`."""
        return self._make_name({})

    @cached_property
    def prior_name(self) -> str:
        """The name of its folder in `priors/`, which runs with other posteriors may share."""
        return self._make_name({"posterior": True, "finetune": True})

    def folder_name(self, stage: str) -> str:
        """Return the name of the folder that holds this run's record of a stage."""
        if stage == "data":
            return self.data.folder
        return self.prior_name if STAGES[stage].record.startswith("priors/") else self.name

    @property
    def classifier_alone(self) -> bool:
        """Whether it certifies only a classifier on a frozen encoder, and no loss."""
        has_classes = bool(self.data.survey.classes)
        return self.recipe.encoder.frozen and has_classes and not self.names_a_loss

    @cached_property
    def cell(self) -> str:
        """A hash that is equal for the candidates and the seeds of one cell of a table."""
        excluded: Record = {"seed": True, "prior": _SEARCHED, "posterior": _SEARCHED}
        data, loss, suffix = self.data.naming_key, self.recipe.loss, ""
        if self.recipe.encoder.pretrained:  # such encoders are candidates too, frozen or adapted
            excluded = dict.fromkeys(("seed", "prior", "posterior", "encoder"), True)
            if not self.recipe.encoder.frozen:  # each objective still has a row of its own
                excluded["posterior"] = set(PosteriorSettings.model_fields) - {"objective"}
            data, suffix = self.data.images_key, "p"
        if self.recipe.finetune:  # so are all settings of the fine-tuning
            excluded["finetune"], suffix = True, f"{suffix}f"
        if self.searches_loss:
            excluded["loss"] = True
            data = data | {"loss": [loss.name, loss.parameters.get("variant")]}
        return self._hash(data, excluded) + suffix

    @property
    def delta_group(self) -> tuple[str, int] | str:
        """A value that is equal for the runs that share δ.

        On a user's images these are all the runs, since the user may pick any one of them.
        """
        if self.data.counts_attempts:
            return self.data.survey.checksum
        return self.cell, self.recipe.seed

    @cached_property
    def validation_group(self) -> str:
        """A value that is equal for the runs of which only the best in validation is certified."""
        is_probe = self.recipe.encoder.frozen and self.data.survey.classes
        if (self.recipe.finetune or is_probe) and not self.search:
            return digest([self.cell, self.recipe.seed, self.data.splits_key])
        return self.name

    def to_entry(self, study: StudySettings) -> Record:
        """Return its entry in study.json."""
        recipe, loss = self.recipe, loss_of(self.recipe)
        weights = loss.parameters
        if not recipe.loss.built_in:
            weights = dict(zip(("beta", "lambda"), loss.supje_weights or (), strict=False))
        return {
            "name": self.name,
            "cell": self.cell,
            "dataset": self.data.name,
            "loss": recipe.loss.name,
            "loss_title": loss.short or loss.title or type(loss).__name__,
            "parameters": loss.parameters,
            **{key: weights.get(key) for key in ("beta", "lambda", "tau", "variant")},
            "free_weight": free_weight({"name": recipe.loss.name}),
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
            "search": self.search,
        }

    def _hash(self, data: Record, excluded: Record) -> str:
        # Defaults are left out, so that a release that adds a setting renames no run.
        recipe = self.recipe.model_dump(exclude=excluded, exclude_defaults=True)
        return digest([data, {key: value for key, value in recipe.items() if value != {}}])

    def _make_name(self, excluded: Record) -> str:
        """A name such as `mnist-vicreg-b1-l10-crop-s0-HASH`."""
        loss, words = self.recipe.loss, [self.data.settings.name]
        if self.classifier_alone:
            words.append("classifier")
        else:
            words.append(re.sub(r"\W", "", loss.name.rpartition(":")[2], flags=re.ASCII)[:40])
            for key in ("beta", "lambda", "tau"):
                if loss.built_in and (value := loss.parameters.get(key)):
                    words.append(f"{key[0]}{value:g}".replace("+", ""))
            words.append("crop" if self.recipe.augment.crop else "nocrop")
        if self.recipe.finetune and "finetune" not in excluded:
            words.append("finetune")
        words += [f"s{self.recipe.seed}", self._hash(self.data.naming_key, excluded)[:8]]
        return "-".join(words)


@dataclass(frozen=True)
class _GridPoint:
    """One combination of the values that an experiment lists."""

    dataset: str
    settings: Record
    alpha: float | None
    """Its place in the sweep, or None if it is of an experiment for the tables."""
    where: str
    """The start of an error about it, such as "experiment 2, "."""


def list_runs(study: StudySettings, defaults: Record, folder: Path) -> list[Run]:
    """Return the runs of the study in `folder`. `defaults` are the settings of every recipe.

    Grid points with equal settings are one run, however they are spelt.
    """
    listed = list_datasets(study)
    grid_points = list(_expand_grids(study, defaults, listed))
    variants = {}
    for name, dataset in listed.items():
        on_it = (point for point in grid_points if point.dataset == name)
        if encoders := [encoder_at(point.settings, point.where) for point in on_it]:
            variants[name] = dataset.survey_variants(encoders, study, folder)

    runs: dict[str, Run] = {}
    for point in grid_points:
        for data in variants[point.dataset]:
            run = _make_run(point, data, study.search_loss)
            run = runs.setdefault(run.name, run)
            if point.alpha is None:
                run.in_tables = True
                run.set_by_classes = sorted({*run.set_by_classes, *set_by_classes(point.settings)})
            else:
                run.alpha = point.alpha

    in_tables = [run for run in runs.values() if run.in_tables]
    if study.search == "halving":
        _name_searches(in_tables)
    # Just one run of a search or a validation group is certified, so each takes one share of δ.
    certified = {run.search or run.validation_group: run for run in in_tables}
    shares = Counter(run.delta_group for run in certified.values())
    for run in runs.values():
        run.candidates = shares[run.delta_group] if run.in_tables else 1
    return list(runs.values())


def _name_searches(runs: list[Run]) -> None:
    """Put those candidates of a cell that train, and that have the same data, into a search."""
    groups = defaultdict(list)
    for run in runs:
        if run.recipe.finetune or not run.recipe.encoder.frozen:
            groups[run.cell, run.recipe.seed, run.data.name].append(run)
    for candidates in groups.values():
        key = digest(sorted(run.name for run in candidates))  # no edit of the data changes it
        for run in candidates if len(candidates) > 1 else ():
            _check_searchable(run)
            run.search = f"{run.data.settings.name}-s{run.recipe.seed}-{key[:8]}"


def _check_searchable(run: Run) -> None:
    survey, recipe = run.data.survey, run.recipe
    training = survey.prior_training - survey.prior_training // FOLDS
    takes_pairs = recipe.trains_prior or not recipe.finetune
    if survey.units["prior"] < 2 * FOLDS or (takes_pairs and training < recipe.batch_size):
        raise InputError(
            f"search: halving trains and validates on the prior split, and that of {run.data.name} "
            f"is too small, with {survey.prior_training} images. Raise prior_fraction, lower "
            "batch_size, or set `search: full`."
        )


def _expand_grids(
    study: StudySettings, defaults: Record, datasets: Mapping[str, ListedDataset]
) -> Iterator[_GridPoint]:
    experiments: list[tuple[str, Record, float | None]] = [
        (f"experiment {number}, " if len(study.experiments) > 1 else "", experiment, None)
        for number, experiment in enumerate(study.experiments, 1)
    ]
    for number, experiment in enumerate(study.sweep.experiments, 1):
        where = f"sweep experiment {number}, "
        experiments += [(where, experiment, alpha) for alpha in study.sweep.alphas]
    if not experiments:
        raise InputError("experiments: there is nothing to run. Remove the key for a single run.")
    if "loss" in defaults and all(_names_its_loss(experiment) for _, experiment, _ in experiments):
        raise InputError(
            "loss: no run would use it, since every experiment names its own. Put it under "
            "`experiments`; a config without `datasets` has the demo's."
        )
    for where, experiment, alpha in experiments:
        overrides = {key: value for key, value in experiment.items() if key != "dataset"}
        for name in map(str, points(experiment.get("dataset", list(datasets)), "dataset")):
            if name not in datasets:
                raise InputError(f"{where}dataset: {name} is not among {', '.join(datasets)}.")
            for settings in grid([defaults, datasets[name].defaults, overrides], where):
                yield _GridPoint(name, settings, alpha, where)


def _names_its_loss(experiment: Record) -> bool:
    losses = points(experiment.get("loss") or {}, "loss")
    return all(not isinstance(loss, dict) or "name" in loss for loss in losses)


def _make_run(point: _GridPoint, data: PlannedDataset, searches_loss: bool) -> Run:
    recipe = recipe_at(point.settings, len(data.survey.classes), point.where, point.alpha)
    if point.alpha is not None:  # the sweep shows the posterior's probe
        recipe = recipe.model_copy(update={"finetune": None})
    elif recipe.finetune:  # so that runs which differ only in an unused posterior are one
        recipe = recipe.model_copy(update={"posterior": PosteriorSettings(epochs=0)})
    _check_recipe(recipe, data)
    if not data.survey.sizes["prior"]:  # there is nothing to learn a prior from
        prior = recipe.prior.model_copy(update={"kind": "random"})
        recipe = recipe.model_copy(update={"prior": prior})
    if not recipe.loss.built_in:  # spell its parameters in one way, so that equal ones hash alike
        parameters = loss_of(recipe).model_dump(mode="json", exclude=CONTEXT, exclude_defaults=True)
        loss = LossSettings(name=recipe.loss.name, **parameters)
        recipe = recipe.model_copy(update={"loss": loss})
    if searches_loss and not data.survey.classes:
        raise InputError(f"search_loss: it goes by the top-1 error, and {data.name} has no labels.")
    if point.alpha is not None and recipe.encoder.frozen:
        raise InputError(f"{point.where}encoder: a sweep trains, so it cannot be frozen.")
    return Run(data, recipe, searches_loss=searches_loss, names_a_loss="loss" in point.settings)


def _check_recipe(recipe: Recipe, data: PlannedDataset) -> None:
    """Raise an error if a recipe cannot run on a data set."""
    sizes = data.survey.sizes | {"prior": data.survey.prior_training}
    split = "prior" if sizes["prior"] else "certificate"
    takes_pairs = recipe.trains_prior or not (recipe.encoder.frozen or recipe.finetune)
    if sizes[split] < recipe.batch_size and takes_pairs:
        raise InputError(
            f"batch_size: the {split} split of {data.name} has {sizes[split]} images, fewer than "
            f"one batch of {recipe.batch_size}. Lower batch_size, or use more images."
        )
    if recipe.encoder.frozen and data.settings.prior_fraction == 0:
        raise InputError("prior_fraction: a frozen encoder needs a prior split. Set it above 0.")
    if recipe.finetune and not data.survey.classes:
        raise InputError(f"finetune: it trains on labels, and {data.name} has none.")
    if recipe.finetune and (units := data.survey.units["prior"]) < FOLDS:
        raise InputError(
            f"finetune: to train and validate, it needs {FOLDS} independent units in the prior "
            f"split, and {data.name} has {units}. Label more images, or raise prior_fraction."
        )
    build_custom_step(recipe.augment)  # imports a user's class, and checks its parameters
    if recipe.encoder.published and not data.settings.size and data.survey.shape[0] == SIDES[-1]:
        raise InputError(
            f"datasets.size: {data.settings.name} would be stored at {SIDES[-1]} pixels, fewer "
            f"than {recipe.encoder.name} can use. Set `size`; 256 suits most models."
        )
