"""What stages are told, and what they hand to each other."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field, ValidationError

from pacssl.bounds.claims import Measured
from pacssl.data.store import read_manifest
from pacssl.schema import Model, Settings, validated
from pacssl.settings.evaluation import CertificateSettings, ProbeSettings, SigmaSettings
from pacssl.settings.recipe import Recipe
from pacssl.storage import Record, digest, read_record, unreadable

_KINDS = {"results": "study", "certificate": "assessment"}
_ENVELOPE = ("format", "format_version", "checksum", "seconds", "provenance", "weights_file")
_PHRASES = {
    "source_checksum": "the data's files changed",
    "weights_checksum": "the file of weights changed",
    "plan": "its runs changed",
}


class StageSettings(Settings):
    """A stage is given only the keys that it uses, so no other setting can make it stale."""

    model_config = ConfigDict(extra="ignore")

    data: Record = Field(default_factory=dict)
    source_checksum: str = ""
    weights_checksum: str = ""
    recipe: Recipe = Recipe()
    passes: int = 0
    test_passes: int = 0
    epsilons: list[float] = Field(default_factory=list)
    probe: ProbeSettings = ProbeSettings()
    sigma: SigmaSettings = SigmaSettings()
    certificate: CertificateSettings = CertificateSettings()
    candidates: int = 1
    set_by_classes: list[str] = Field(default_factory=list)
    study: Record = Field(default_factory=dict)
    plan: Record = Field(default_factory=dict)


def normalised(settings: Record) -> Record:
    """As this release spells them: a setting that is newer than the record has its default."""
    early = "posterior" not in settings.get("recipe", {})
    try:
        typed = StageSettings.model_validate(settings)
    except ValidationError:
        return settings
    return typed.model_dump(
        mode="json", include=set(settings), exclude={"recipe": {"posterior"} if early else set()}
    )


def signature(settings: Record, code: dict[str, str] | None) -> list[str]:
    return [digest(normalised(settings)), *([] if code is None else [digest(code)])]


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


def source_paths(path: str) -> list[str]:
    """Both spellings, so that a copy of the whole project still knows its own images."""
    resolved = Path(path).expanduser().resolve()
    return [str(resolved), os.path.relpath(resolved)]


class Stored(Settings):
    """A stage's record."""

    path: Path
    checksum: str
    """Of its content."""
    provenance: Provenance
    seconds: float = 0.0
    weights_file: str | None = None
    """The SHA-256 of its tensor file."""
    content: Record
    for_stage: dict[str, list[str]] = Field(default_factory=dict)

    def checksums(self, reader: str) -> list[str]:
        """Those by which a later stage may know this record as its input, the preferred first."""
        return self.for_stage.get(reader, [self.checksum])

    def outdated_inputs(self, stage: str, inputs: Mapping[str, "Stored"]) -> Iterator[str]:
        """The labels of those `inputs` that are not the ones that it was made from."""
        for label, checksum in self.provenance.inputs.items():
            if label in inputs and checksum not in inputs[label].checksums(stage):
                yield label

    def typed(self, model: type[Model]) -> Model:
        return validated(model, self.content, f"{self.path}: ")

    def changes(self, settings: Record, code: dict[str, str] | None) -> Iterator[str]:
        """In words, how it differs from a result of these settings and, if given, this code."""
        yield from _differences(normalised(self.provenance.settings), normalised(settings))
        if code is not None and code != (old := self.provenance.code):
            edited = sorted(name for name in code | old if code.get(name) != old.get(name))
            yield "the code changed" + f" in {', '.join(edited)}" * (len(edited) <= 5)


def record_kind(stage: str) -> str:
    return _KINDS.get(stage, stage)


def read_stored(path: Path, stage: str) -> Stored:
    if stage == "data":
        return _stored_data(path)
    record = read_record(path, record_kind(stage))
    content = {key: value for key, value in record.items() if key not in _ENVELOPE}
    if digest(content) != record.get("checksum"):
        raise unreadable(path, "its checksum does not match")
    envelope = {key: record[key] for key in _ENVELOPE[2:] if key in record}
    envelope["provenance"] = _upgraded(record.get("provenance"))
    return validated(Stored, envelope | {"path": path, "content": content}, f"{path}: ")


def _stored_data(path: Path) -> Stored:
    manifest = read_manifest(path.parent)
    content, whole = manifest.model_dump(mode="json", exclude={"provenance"}), manifest.checksum
    # Training reads pixels alone. Version 1 knew its data by the checksum of everything.
    pixels = {"prior": manifest.pixels.get("prior"), "posterior": manifest.pixels.get("train")}
    for_stage = {stage: [own or whole, whole] for stage, own in pixels.items()}
    for_stage |= {stage: [digest(content)] for stage in ("certificate", "results")}
    fields = {"checksum": whole, "provenance": _upgraded(manifest.provenance), "content": content}
    return validated(Stored, fields | {"path": path, "for_stage": for_stage}, f"{path}: ")


def _upgraded(provenance: Any) -> Any:
    if isinstance(provenance, dict) and isinstance(provenance.get("code"), str):
        return provenance | {"code": {"version 1": provenance["code"]}}
    return provenance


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
        yield f"{key.removeprefix('study.')} changed" + values * (len(values) < 60)


class Fitted(Settings):
    """Of the prior, the posterior and the pilot."""

    weights: str
    """The checksum of its tensors."""
    precision: str | None = None
    frozen: str | None = None
    """A frozen encoder, in words."""
    curve: list[dict[str, int | float]] = Field(default_factory=list)
    """A row for each epoch; see `pacssl.curves`."""


class Estimates(Settings):
    quantities: dict[str, float] = Field(default_factory=dict)
    """Rows of results.csv."""
    class_counts: list[int] = Field(default_factory=list)


class Assessment(Settings):
    quantities: dict[str, float]
    warnings: list[str]
    shortfalls: list[str]
    """What was asked and could not be certified."""
    mistaken_files: list[str]


class Measurement(Settings):
    measured: Measured
    weights: dict[str, str]
    """By stage, the checksums of the tensors that were measured."""
    quantities: dict[str, float]
