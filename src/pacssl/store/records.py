"""A stage's record: its result, and its key, which is the settings, code and inputs behind it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from pacssl.config.recipe import PriorRecipe, Recipe
from pacssl.data.store import read_manifest
from pacssl.store.layout import STAGES, noted_manifest, stage_of
from pacssl.store.legacy.records import keeps_its_data, upgraded
from pacssl.utils.errors import unreadable_file_error
from pacssl.utils.schema import Model, Settings, validate_as
from pacssl.utils.storage import Record, digest, read_json, read_record, write_record

_ENVELOPE = ("format_version", "checksum", "seconds", "provenance", "weights_file")
_PIXELS = {"prior": "prior", "posterior": "train"}
_PHRASES = {
    "source_checksum": "the data's files changed",
    "weights_checksum": "the file of weights changed",
    "digest": "the study's runs or settings changed",
}


class Provenance(Settings):
    settings: Record
    code: dict[str, str]
    """A fingerprint of each module."""
    inputs: dict[str, str]
    """The checksum of each input, labelled `stage` or `stage/name`."""
    data_checksum: str | None = None
    versions: dict[str, str] = Field(default_factory=dict)
    threads: str | None = None
    source: list[str] = Field(default_factory=list)
    """For the data: where its images and labels were, each absolute and then relative."""
    copied_from: str | None = None
    """The folder of the run that trained these weights, with a multiple of the loss."""
    stamp: str | None = None
    """Version 1 only."""


class Stored(Settings):
    path: Path
    format_version: int
    checksum: str
    """Of its content."""
    provenance: Provenance
    seconds: float = 0.0
    weights_file: str | None = None
    """The SHA-256 of its tensor file."""
    content: Record

    @cached_property
    def stage(self) -> str:
        return stage_of(self.path)

    def typed(self, model: type[Model]) -> Model:
        return validate_as(model, self.content, f"{self.path}: ")

    def checksums(self, reader: str) -> list[str]:
        """Those by which the stage `reader` may know this as its input, the preferred first."""
        if STAGES[reader].presents:
            return [self._everything]
        if self.stage == "data" and reader in _PIXELS:  # so a new label trains nothing
            return [self.content["pixels"].get(_PIXELS[reader], self.checksum), self.checksum]
        if self.stage == "data" and reader == "holdout":  # which names the trial's mistakes
            return [digest([self.checksum, self.content["names"]]), self.checksum]
        if self.stage == "data" and reader == "certificate":  # which quotes its notes
            return [digest(self.content)]
        return [self.checksum]

    @cached_property
    def _everything(self) -> str:
        return digest([self.checksum, self.seconds, self.provenance.model_dump()])

    def changed_inputs(self, inputs: Mapping[str, "Stored"]) -> list[str]:
        """The labels of those `inputs` that are not the ones that it was made from."""
        return [
            label
            for label, checksum in self.provenance.inputs.items()
            if label in inputs and checksum not in inputs[label].checksums(self.stage)
        ]

    def changes(self, settings: Record, code: dict[str, str] | None) -> list[str]:
        """In words, how it differs from a result of these settings and, if given, this code."""
        old, new = self.provenance.settings, keyed(self.stage, settings)
        if code is None and keeps_its_data(self.stage, self.format_version):
            old = old | {"data": new["data"]}
        found = [] if old == new else list(_differences(normalised(old), normalised(new)))
        if code is not None and code != (before := self.provenance.code):
            edited = sorted(name for name in code | before if code.get(name) != before.get(name))
            found.append(
                "the code changed" + (f" in {', '.join(edited)}" if len(edited) < 6 else "")
            )
        return found


def keyed(stage: str, settings: Record) -> Record:
    """As a record states them. A table's settings are the whole study, so a digest stands in."""
    return {"digest": digest(settings)} if STAGES[stage].presents else settings


def normalised(settings: Record) -> Record:
    """As this release spells them: a setting that is newer than the record has its default."""
    with suppress(KeyError, ValidationError):
        model = Recipe if "posterior" in settings["recipe"] else PriorRecipe
        recipe = model.model_validate(settings["recipe"]).model_dump(mode="json")
        return {key: value for key, value in settings.items() if value != ""} | {"recipe": recipe}
    return settings


def _differences(old: Any, new: Any, key: str = "") -> Iterator[str]:
    if old == new:
        return
    if key in _PHRASES:
        yield _PHRASES[key]
    elif isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    else:
        values = f" from {old} to {new}"
        yield f"{key} changed{values if len(values) < 60 else ''}"


def source_paths(path: str) -> list[str]:
    """Both spellings, so that a copy of the whole project still knows its own images."""
    resolved = Path(path).expanduser().resolve()
    return [str(resolved), os.path.relpath(resolved)]


def read_stored(path: Path) -> Stored:
    if (stage := stage_of(path)) == "data":
        manifest = read_manifest(path.parent)
        content = manifest.model_dump(mode="json", exclude={"provenance"})
        envelope = {"checksum": manifest.checksum, "provenance": manifest.provenance}
        envelope["format_version"] = read_json(path, "dataset")["format_version"]
    else:
        content = read_record(path, _kind(stage))
        del content["format"]
        envelope = {key: content.pop(key) for key in _ENVELOPE if key in content}
        if digest(content) != envelope.get("checksum"):
            raise unreadable_file_error(path, "its checksum does not match")
    return validate_as(Stored, upgraded(envelope) | {"path": path, "content": content}, f"{path}: ")


def find_stored(path: Path) -> Stored | None:
    if not path.exists() and stage_of(path) == "data":
        path = noted_manifest(path)
    return read_stored(path) if path.exists() else None


def write_stored(path: Path, content: Record, provenance: Provenance, **more: object) -> None:
    stated = provenance.model_dump(mode="json", exclude_defaults=True)
    envelope = {"checksum": digest(content), "provenance": stated, **more}
    write_record(path, _kind(stage_of(path)), content | envelope)


def _kind(stage: str) -> str:
    return "assessment" if stage == "certificate" else stage
