"""The data sets of a study. Each has a folder whose name its settings determine.

A config may list several values of `prior_fraction`, `imbalance` or `label_limit` for one data set.
Each combination is a variant of it, with splits and a folder of its own.
"""

from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pacssl.config.data_settings import DataSettings
from pacssl.config.grid import points
from pacssl.config.study_settings import DATA_AXES, StudySettings
from pacssl.data.preparing import Survey, survey
from pacssl.models.encoder_settings import EncoderSettings
from pacssl.store.migration import drop_former_defaults, has_shuffled_splits
from pacssl.store.records import read_stage_record, source_paths
from pacssl.utils.errors import InputError
from pacssl.utils.schema import validate_as
from pacssl.utils.storage import Record, digest

# A run keeps its name when one of these changes, and so can keep its weights. Most of them only
# decide which images may certify.
_NOT_IN_NAMES = {
    "independent",
    "unseen",
    "use_unlabelled",
    "shuffled",
    "purpose",
    "own_weights",
    "local_model",
    "resize_first",
    "shrink_only",
}
# These decide how the images are stored, but not which they are or how they are split.
_STORAGE = {"name", "size", "channels", "interpolation", "fit", "resize_first", "shrink_only"}


@dataclass(frozen=True)
class PlannedDataset:
    """One variant of a data set, as far as it is known before its images are decoded."""

    settings: DataSettings
    survey: Survey
    defaults: Record
    """The settings that the config gives to every recipe on this data set."""
    axes: frozenset[str] = frozenset()
    """The settings in which the variants of this data set differ."""

    @property
    def name(self) -> str:
        """The name that tables show, such as `mnist, imbalance 10`."""
        return self.settings.name + self._describe_variant(self.axes)

    @cached_property
    def folder(self) -> str:
        """The name of its folder in the study's `data/`."""
        return f"{self.settings.name}-{digest(self.naming_key)[:6]}"

    @property
    def counts_attempts(self) -> bool:
        """Whether attempts to certify on it share δ. Named data sets and rehearsals are exempt."""
        return bool(self.settings.path) and not (self.settings.benchmark or self.settings.rehearsal)

    @cached_property
    def identity(self) -> Record:
        """The settings that decide the pixels and the splits. These exclude where the files are."""
        return self.settings.model_dump(
            mode="json", exclude={"path", "labels", "title"}, exclude_defaults=True
        )

    @cached_property
    def naming_key(self) -> Record:
        """The settings whose hash is in the names of its folder and of its runs."""
        key = _without(self.identity, _NOT_IN_NAMES)
        if self.settings.shrink_only and self.survey.shape[0] != self.settings.size:
            key.pop("size", None)  # it has no effect
        return drop_former_defaults(key, grouped=bool(self.settings.grouped_by))

    @cached_property
    def splits_key(self) -> Record:
        """A value that is equal for the same images and splits, whatever their stored size."""
        return _without(self.identity, _STORAGE) | {"source": self.survey.checksum}

    @cached_property
    def images_key(self) -> Record:
        """Like `splits_key`, but also equal where different encoders call for different splits."""
        return _without(self.splits_key, _NOT_IN_NAMES)

    def to_entry(self) -> Record:
        """Return its entry in study.json, which the prepared data later completes."""
        settings = self.settings
        axes = self.axes | ({"imbalance", "label_limit"} & self.identity.keys())
        return {
            "name": settings.name,
            "title": settings.title,
            "cut": self._describe_variant(axes),
            "classes": self.survey.classes,
            "shape": list(self.survey.shape),
            "sizes": self.survey.sizes,
            "prior_fraction": self.survey.prior_fraction,
            "imbalance": settings.imbalance,
            "label_limit": settings.label_limit,
            "unlabelled": self.survey.unlabelled,
        }

    def _describe_variant(self, axes: Container[str]) -> str:
        values = self.settings.model_dump()
        texts = {key: "all" if values[key] is None else f"{values[key]:g}" for key in DATA_AXES}
        return "".join(f", {word} {texts[key]}" for key, word in DATA_AXES.items() if key in axes)


@dataclass(frozen=True)
class ListedDataset:
    """One entry under `datasets` in a config."""

    variants: list[DataSettings]
    defaults: Record
    """The settings that the config gives to every recipe on this data set."""

    @property
    def axes(self) -> frozenset[str]:
        """The settings in which the variants differ."""
        values = {key: {getattr(variant, key) for variant in self.variants} for key in DATA_AXES}
        return frozenset(key for key in DATA_AXES if len(values[key]) > 1)

    def survey_variants(
        self, encoders: list[EncoderSettings], study: StudySettings, folder: Path
    ) -> list[PlannedDataset]:
        """Look at the images of each variant, as these `encoders` of the study in `folder` need."""
        planned = []
        for variant in self.variants:
            data = variant.for_encoders(encoders)
            # Under other splits, a kept prior would have seen certifying images.
            if study.keep_weights and not data.benchmark and has_shuffled_splits(folder, data.name):
                data = data.model_copy(update={"shuffled": True})
            if study.keep_weights:
                given = variant.model_dump(exclude_unset=True)
                data = data.model_copy(update=read_labels_as_before(folder, data.name, given))
            images = survey(data, Path(study.downloads))
            study.certificate.check_classes(images.classes if images.sizes["prior"] else [])
            planned.append(PlannedDataset(data, images, self.defaults, self.axes))
        return planned


def list_datasets(study: StudySettings) -> dict[str, ListedDataset]:
    """Check the entries under `datasets`, and return them by name."""
    datasets = {}
    for entry in map(dict, study.datasets):
        defaults = entry.pop("defaults", None) or {}
        if not isinstance(defaults, dict):
            raise InputError("datasets.defaults: expected a block of `key: value` lines.")
        variants = [
            validate_as(DataSettings, entry | point, "datasets.", ("defaults",))
            for point in points({key: entry[key] for key in DATA_AXES if key in entry})
        ]
        if (name := variants[0].name) in datasets:
            raise InputError(f"datasets.name: {name} is listed twice. Give each its own name.")
        datasets[name] = ListedDataset(variants, defaults)
        fractions = {variant.prior_fraction for variant in variants}
        if len(fractions) > 1 and None in fractions:
            raise InputError("datasets.prior_fraction: give a number for each entry of the list.")
    return datasets


def read_labels_as_before(study: Path, dataset: str, given: Record) -> Record:
    """Return the data settings to add to those `given`, so that a study's images train as before.

    Until format version 3, unlabelled images did not train, and −1 in an array was a class.
    """
    added: Record = {}
    kept, excluded = (given.get(key) or [] for key in ("keep_labels", "exclude_labels"))
    for manifest in study.glob(f"*/{dataset}-??????/dataset.json"):
        with suppress(InputError):
            record = read_stage_record(manifest)
            settings = record.provenance.settings.get("data", {})
            left_out = record.content["population"]["left_out"]
            if "unlabelled" in left_out or settings.get("use_unlabelled") is False:
                added["use_unlabelled"] = given.get("use_unlabelled", False)
            if "-1" in record.content["classes"] and "-1" not in (*kept, *excluded):
                added["keep_labels"] = [*kept, "-1"]
    return added


def check_same_source(data: PlannedDataset, study: Path) -> None:
    """Raise an error if the study's stored results are of other images with the same name.

    The new results would replace them. Moving or editing the images is allowed.
    """
    for manifest in (study / ".stamps").glob(f"{data.settings.name}-??????/dataset.json"):
        before = read_stage_record(manifest).provenance
        if not (before.source and data.settings.path):
            continue
        elsewhere = set(before.source[:2]).isdisjoint(source_paths(data.settings.path))
        different = before.settings["source_checksum"] != data.survey.checksum
        if elsewhere and different and Path(before.source[0]).exists():
            raise InputError(
                f"The study {study.name} here is of {before.source[0]}, and "
                f"{data.settings.path} holds other images. Give `study` or the data set "
                "another name, or give --out another folder."
            )


def _without(settings: Record, keys: Container[str]) -> Record:
    return {key: value for key, value in settings.items() if key not in keys}
