"""A stage's record: the JSON file that holds its result, and the key of that result.

The key is the settings, the code and the inputs that the result was made from. A result is current
while its key is the one that the config asks for. A checkpoint has a key of the same three parts.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError

from pacssl.config.recipe import PriorRecipe, Recipe
from pacssl.data.store import read_manifest
from pacssl.store.layout import STAGES, manifest_copy_of, stage_of
from pacssl.store.migration import former_checkpoint_keys, upgrade_envelope
from pacssl.utils.errors import unreadable_file_error
from pacssl.utils.schema import Model, Settings, validate_as
from pacssl.utils.storage import Record, digest, read_json, read_record, write_record

_ENVELOPE = ("format_version", "checksum", "seconds", "provenance", "weights_file")
_TRAINING_SPLITS = {"prior": "prior", "posterior": "train", "finetune": "labelled_prior"}
_CHANGED_CHECKSUMS = {
    "source_checksum": "the data's files changed",
    "weights_checksum": "the file of weights changed",
    "digest": "the study's runs or settings changed",
}
_MOST_NAMED_FILES = 5


class Provenance(Settings):
    """How a result was made. `settings`, `code` and `inputs` are its key."""

    settings: Record
    code: dict[str, str]
    """The fingerprints of the code, by the labels of `pacssl.store.fingerprints`."""
    inputs: dict[str, str]
    """The checksum of each input, labelled `stage`, or `stage/name` if it is one of a list."""
    data_checksum: str | None = None
    versions: dict[str, str] = Field(default_factory=dict)
    threads: str | None = None
    source: list[str] = Field(default_factory=list)
    """For a data set: the paths of its images and its labels, each absolute and then relative."""
    copied_from: str | None = None
    """For copied weights: the folder of the equivalent run that trained them."""
    stamp: str | None = None
    """The whole key as one checksum. Only format version 1 has it."""


@dataclass(frozen=True)
class RequiredCode:
    """The code that a stored result must have been made with, in order to be used."""

    fingerprints: dict[str, str]
    """Those of the present code."""
    keep_weights: bool | Literal["all"] = False
    """Accept any version of pacssl's files. With `all`, accept any code."""

    def differences(self, stored: dict[str, str]) -> list[str]:
        """Return the labels of the code that keeps a result with these fingerprints from use."""
        if self.keep_weights == "all":
            return []
        present = self.fingerprints
        # The record of an earlier release has none of these labels, and is accepted.
        labels = _named_code(present).keys() & stored if self.keep_weights else present | stored
        return sorted(label for label in labels if present.get(label) != stored.get(label))

    def unconfirmed(self, stored: dict[str, str]) -> list[str]:
        """Return the labels of the code that the config names, and that `stored` does not match."""
        named = _named_code(self.fingerprints)
        return [label for label in named if named[label] != stored.get(label)]


def _named_code(code: dict[str, str]) -> dict[str, str]:
    """The fingerprints of what a config names: the user's code, and the posterior's objective."""
    return {label: value for label, value in code.items() if not label.endswith(".py")}


class StageRecord(Settings):
    """A stage's result and its provenance, as read from a record."""

    path: Path
    format_version: int
    checksum: str
    """The checksum of `content`."""
    provenance: Provenance
    seconds: float = 0.0
    """How long the stage took."""
    weights_file: str | None = None
    """The SHA-256 of the file of tensors beside the record."""
    content: Record
    """What the stage function returned."""

    @cached_property
    def stage(self) -> str:
        """The stage that wrote the record."""
        return stage_of(self.path)

    def content_as(self, model: type[Model]) -> Model:
        """Return the content as an instance of `model`, or raise an error that names the file."""
        return validate_as(model, self.content, f"{self.path}: ")

    def checksums(self, reader: str) -> list[str]:
        """Return the checksums that may stand for this record in a key of the stage `reader`.

        Each covers just what that stage uses of the record. New keys take the first.
        """
        if STAGES[reader].presents_results:
            return [self._full_checksum]
        if self.stage != "data":
            return [self.checksum]
        if reader in _TRAINING_SPLITS:  # so that a label that it does not read trains nothing
            pixels = self.content["pixels"].get(_TRAINING_SPLITS[reader], self.checksum)
            return [pixels, self.checksum]
        if reader == "search":  # it reads the prior split, and just the number of certifying units
            units = self.content["units"]["certificate"]
            return [digest([self.content["pixels"].get("labelled_prior", self.checksum), units])]
        if reader in ("holdout", "winner"):  # they name the mistakes of validation
            return [digest([self.checksum, self.content["names"]]), self.checksum]
        if reader == "certificate":  # it quotes the notes on the data
            return [digest(self.content)]
        return [self.checksum]

    @cached_property
    def _full_checksum(self) -> str:
        return digest([self.checksum, self.seconds, self.provenance.model_dump()])

    def changed_inputs(self, inputs: Mapping[str, "StageRecord"]) -> list[str]:
        """Return the labels of those `inputs` that are not the ones this result was made from."""
        return [
            label
            for label, checksum in self.provenance.inputs.items()
            if label in inputs and checksum not in inputs[label].checksums(self.stage)
        ]

    def changes(self, settings: Record, code: RequiredCode | None) -> list[str]:
        """Describe how `settings` and `code` differ from those that this result was made with.

        With None for `code`, only the settings are compared.
        """
        old, new = self.provenance.settings, settings_in_key(self.stage, settings)
        if (not code or code.keep_weights) and self.stage == "data" and self.format_version < 3:
            old = old | {"data": new["data"]}  # settings that came later do not apply to it
        changes: list[str] = []
        if old != new:
            changes += _describe_differences(fill_in_defaults(old), fill_in_defaults(new))
        if code and (edited := code.differences(self.provenance.code)):
            where = f" in {', '.join(edited)}" if len(edited) <= _MOST_NAMED_FILES else ""
            changes.append(f"the code changed{where}")
        return changes


def read_stage_record(path: Path) -> StageRecord:
    """Read a record of any format version, and raise an error if it is damaged."""
    if (stage := stage_of(path)) == "data":
        manifest = read_manifest(path.parent)
        content = manifest.model_dump(mode="json", exclude={"provenance"})
        envelope = {"checksum": manifest.checksum, "provenance": manifest.provenance}
        envelope["format_version"] = read_json(path, "dataset")["format_version"]
    else:
        content = read_record(path, _format_of(stage))
        del content["format"]
        envelope = {key: content.pop(key) for key in _ENVELOPE if key in content}
        if digest(content) != envelope.get("checksum"):
            raise unreadable_file_error(path, "its checksum does not match")
    fields = upgrade_envelope(envelope) | {"path": path, "content": content}
    return validate_as(StageRecord, fields, f"{path}: ")


def find_stage_record(path: Path) -> StageRecord | None:
    """Read a record if it exists. For a deleted data set, read the copy of its record."""
    if not path.exists() and stage_of(path) == "data":
        path = manifest_copy_of(path)
    return read_stage_record(path) if path.exists() else None


def write_stage_record(path: Path, content: Record, provenance: Provenance, **more: object) -> None:
    """Write a record. `more` may hold its `seconds` and its `weights_file`."""
    envelope = {
        "checksum": digest(content),
        "provenance": provenance.model_dump(mode="json", exclude_defaults=True),
    }
    write_record(path, _format_of(stage_of(path)), content | envelope | more)


def _format_of(stage: str) -> str:
    return "assessment" if stage == "certificate" else stage  # "certificate" is a single claim's


def input_label(record: Path) -> str:
    """Return the label in a key of an input that is one of a list, such as `pilot/NAME`."""
    return f"{record.stem}/{record.parent.name}"


def settings_in_key(stage: str, settings: Record) -> Record:
    """Return settings as a key holds them. A table's are long, so a digest stands in."""
    return {"digest": digest(settings)} if STAGES[stage].presents_results else settings


def fill_in_defaults(settings: Record) -> Record:
    """Return a record's settings with the default of each setting that is newer than the record."""
    with suppress(KeyError, ValidationError):
        model = Recipe if "posterior" in settings["recipe"] else PriorRecipe
        recipe = model.model_validate(settings["recipe"]).model_dump(mode="json")
        return {key: value for key, value in settings.items() if value != ""} | {"recipe": recipe}
    return settings


def _describe_differences(old: Any, new: Any, key: str = "") -> Iterator[str]:
    if old == new:
        return
    if key in _CHANGED_CHECKSUMS:
        yield _CHANGED_CHECKSUMS[key]
    elif isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            inner_key = f"{key}.{name}".lstrip(".")
            yield from _describe_differences(old.get(name), new.get(name), inner_key)
    else:
        values = f" from {old} to {new}"
        yield f"{key} changed{values if len(values) < 60 else ''}"


def source_paths(path: str) -> list[str]:
    """Return a path absolute and relative, so that a copy of a project still finds its images."""
    resolved = Path(path).expanduser().resolve()
    return [str(resolved), os.path.relpath(resolved)]


def checkpoint_key(
    stage: str, settings: Record, code: dict[str, str], inputs: Mapping[str, StageRecord]
) -> str:
    """Return a checkpoint's key, which is three digests.

    They are of the settings and inputs, of the code that the config names, and of all the code.
    """
    checksums = {label: record.checksums(stage)[0] for label, record in inputs.items()}
    return "-".join(map(digest, [[settings, checksums], _named_code(code), code]))


def may_resume(
    stage: str,
    settings: Record,
    code: RequiredCode,
    inputs: Mapping[str, StageRecord],
    key: str,
) -> bool:
    """Return whether a job may go on from a checkpoint that has this `key`.

    A checkpoint of other data could void the certificates.
    """
    found = key.split("-")
    expected = checkpoint_key(stage, settings, code.fingerprints, inputs).split("-")
    if not code.keep_weights:
        return found == expected
    if len(found) < len(expected):  # the key of an earlier release
        return found[0] in (expected[0], *former_checkpoint_keys(stage, settings, inputs))
    compared = 1 if code.keep_weights == "all" else 2
    return found[:compared] == expected[:compared]
