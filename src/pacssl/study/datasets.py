"""The data sets of a study, each with a folder that its settings name."""

from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pacssl.config.data_settings import DataSettings
from pacssl.config.grid import points
from pacssl.config.study_settings import DATA_AXES, StudySettings
from pacssl.data.survey import Survey, survey
from pacssl.models.encoder_settings import EncoderSettings
from pacssl.store.legacy.records import as_named_before, was_shuffled
from pacssl.utils.errors import InputError
from pacssl.utils.schema import validate_as
from pacssl.utils.storage import Record, digest

# These say what may certify. A run keeps its name when they change, and so can keep its weights.
_NAMELESS = {
    "independent",
    "unseen",
    "shuffled",
    "purpose",
    "own_weights",
    "local_model",
    "resize_first",
    "shrink_only",
}
_STORAGE = {"name", "size", "channels", "interpolation", "fit", "resize_first", "shrink_only"}


@dataclass(frozen=True)
class Data:
    settings: DataSettings
    survey: Survey
    defaults: Record
    axes: frozenset[str] = frozenset()
    """The settings that tell it from other cuts of the same data set."""

    @property
    def name(self) -> str:
        return self.settings.name + self._cut(self.axes)

    def _cut(self, keys: Container[str]) -> str:
        values = self.settings.model_dump()
        return "".join(
            f", {word} {values[key]:g}" for key, word in DATA_AXES.items() if key in keys
        )

    @cached_property
    def identity(self) -> Record:
        """The settings that decide the pixels and splits; where the files lie does not."""
        return self.settings.model_dump(
            mode="json", exclude={"path", "labels", "title"}, exclude_defaults=True
        )

    @cached_property
    def naming(self) -> Record:
        named = {key: value for key, value in self.identity.items() if key not in _NAMELESS}
        if self.settings.shrink_only and self.survey.shape[0] != self.settings.size:
            named.pop("size", None)  # it has no effect
        return as_named_before(named, grouped=bool(self.settings.grouped_by))

    @cached_property
    def split(self) -> Record:
        """The same for the same images and splits, at whatever size they are stored."""
        cut = {key: value for key, value in self.identity.items() if key not in _STORAGE}
        return cut | {"source": self.survey.checksum}

    @cached_property
    def source(self) -> Record:
        """Likewise, whichever splits the encoders call for."""
        return {key: value for key, value in self.split.items() if key not in _NAMELESS}

    @property
    def remembers_tries(self) -> bool:
        """The named data sets' studies are a pure function of their config."""
        return bool(self.settings.path) and not (self.settings.benchmark or self.settings.rehearsal)

    @cached_property
    def folder(self) -> str:
        return f"{self.settings.name}-{digest(self.naming)[:6]}"

    def described(self) -> Record:
        """Its entry in study.json, until it is prepared."""
        found, own = self.survey, self.settings
        return {
            "name": own.name,
            "title": own.title,
            "cut": self._cut(self.axes | {"imbalance"} if own.imbalance > 1 else self.axes),
            "classes": found.classes,
            "shape": list(found.shape),
            "sizes": found.sizes,
            "prior_fraction": found.prior_fraction,
            "imbalance": own.imbalance,
        }


def listed_datasets(study: StudySettings) -> dict[str, tuple[list[DataSettings], Record]]:
    """By name, each one's settings for every cut, and its defaults for recipes."""
    listed: dict[str, tuple[list[DataSettings], Record]] = {}
    for entry in map(dict, study.datasets):
        defaults = entry.pop("defaults", None) or {}
        if not isinstance(defaults, dict):
            raise InputError("datasets.defaults: expected a block of `key: value` lines.")
        cuts = [
            validate_as(DataSettings, entry | point, "datasets.", ("defaults",))
            for point in points({key: entry[key] for key in DATA_AXES if key in entry})
        ]
        if (name := cuts[0].name) in listed:
            raise InputError(f"datasets.name: {name} is listed twice. Give each its own name.")
        if "prior_fraction" in axes_of(cuts) and any(cut.prior_fraction is None for cut in cuts):
            raise InputError("datasets.prior_fraction: give a number for each entry of the list.")
        listed[name] = cuts, defaults
    return listed


def axes_of(cuts: list[DataSettings]) -> frozenset[str]:
    return frozenset(key for key in DATA_AXES if len({getattr(cut, key) for cut in cuts}) > 1)


def surveyed(
    data: DataSettings, encoders: list[EncoderSettings], study: StudySettings, folder: Path
) -> tuple[DataSettings, Survey]:
    data = data.for_encoders(encoders)
    # Under another split, a kept prior would have seen certifying images.
    if study.keep_weights and not data.benchmark and was_shuffled(folder, data.name):
        data = data.model_copy(update={"shuffled": True})
    found = survey(data, Path(study.downloads))
    study.certificate.check_classes(found.classes if found.sizes["prior"] else [])
    return data, found
