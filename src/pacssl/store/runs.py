"""Find the files of a finished run, be it the workflow's or that of `pacssl certify`."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pacssl.config.data_settings import DataSettings
from pacssl.store.contents import Fitted
from pacssl.store.layout import weights_of
from pacssl.store.migration import upgrade_data_settings
from pacssl.store.output_folder import CERTIFY_RECORD, TENSOR_FILES
from pacssl.store.records import StageRecord, fill_in_defaults, read_stage_record
from pacssl.utils.errors import InputError
from pacssl.utils.schema import Settings, validate_as
from pacssl.utils.storage import Record, read_record

_ANCHORS = ("posterior.json", "certificate.json", CERTIFY_RECORD)


class FrozenRecord(Settings):
    """What `pacssl certify` leaves beside its certificates."""

    checksums: dict[str, str]
    """Of those TENSOR_FILES that it wrote."""
    data: DataSettings | None = None
    data_checksum: str | None = None
    files: tuple[str, ...] = ()
    """All that it wrote there. Version 2 did not say."""


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    certificates: Path
    files: dict[str, tuple[Path, str]]
    """With checksums: `prior`, `pilot`, `posterior`, `drawn` and `scores`, where they exist."""
    data_checksum: str | None
    frozen_data: DataSettings | None = None
    """How `pacssl certify` read its images. A study keeps that with its data."""


def open_run(folder: Path) -> StoredRun:
    """A run's folder, or one above it that holds a single run, or the single choice of a search."""
    run = _find_run(folder)
    if (path := run / CERTIFY_RECORD).exists():
        saved = read_record(path, "frozen")
        content = {key: value for key, value in saved.items() if not key.startswith("format")}
        record = validate_as(FrozenRecord, content, f"{path}: ")
        files = {k: (run / TENSOR_FILES[k], checksum) for k, checksum in record.checksums.items()}
        if (data := record.data) and saved["format_version"] < 3:
            data = DataSettings(**upgrade_data_settings(data.model_dump()))
        return StoredRun(run, run, files, record.data_checksum, data)
    records = _records(run)
    files = {}
    for stage, stored in records.items():
        if stage == "holdout":
            kind, checksum = "scores", stored.weights_file
        elif stage == "drawn":
            kind, checksum = stage, stored.content["weights"][stage]
        else:
            kind, checksum = stage, stored.content_as(Fitted).weights
        if checksum:
            files[kind] = weights_of(stored.path), checksum
    measured_by = records.get("holdout") or records.get("posterior")  # version 1 has no holdout
    images = measured_by.provenance.data_checksum if measured_by else None
    return StoredRun(run, run / "certificates", files, images)


def _find_run(folder: Path) -> Path:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give a run's folder, or a study's.")
    for pattern in (".", "*", "runs/*", "*/runs/*", "results/*/runs/*"):
        runs = sorted(
            {path.parent for name in _ANCHORS for path in folder.glob(f"{pattern}/{name}")}
        )
        if len(runs) > 1:
            runs = _selected(runs) or runs
        if len(runs) == 1:
            return runs[0].resolve()
        if runs:
            choices = "".join(f"\n  {run}" for run in runs)
            raise InputError(f"{folder} holds {len(runs)} runs. Load one of them:{choices}")
    if any(folder.glob("holdout.*.json")):
        raise InputError(
            f"{folder} holds certificates, but no encoder. Run `pacssl certify` again."
        )
    raise InputError(f"{folder} holds no trained run. Has `pacssl run` finished there?")


def _selected(runs: list[Path]) -> list[Path]:
    """Those that their studies show today: not the losers of a search, nor an earlier config's."""
    chosen = []
    for study in sorted({run.resolve().parent.parent for run in runs if run.parent.name == "runs"}):
        if not (study / "study.json").exists():
            return []
        entries = read_record(study / "study.json", "study")["runs"]
        chosen += [study / "runs" / entry["name"] for entry in entries if entry["selected"]]
    return [run for run in runs if run.resolve() in chosen]


def _records(run: Path) -> dict[str, StageRecord]:
    """By stage: the run's own records, and those of the prior that it started from."""
    own = "posterior" if (run / "posterior.json").exists() else "certificate"
    anchor, found = read_stage_record(run / f"{own}.json"), {}
    if own == "posterior":
        found["posterior"] = anchor
    for path in sorted(run.parent.parent.glob("priors/*/prior.json")):
        with suppress(InputError):  # another run's damage is not this one's
            prior = read_stage_record(path)
            # Untrained priors of different recipes have equal weights.
            same = anchor.provenance.inputs.get("prior") == prior.checksum
            if same and own == "certificate":  # so has a frozen encoder, on any data
                holdout = read_stage_record(path.with_name("holdout.json"))
                same = anchor.provenance.inputs["holdout"] == holdout.checksum
            if same and _prior_recipe(prior) == _prior_recipe(anchor):
                found["prior"] = prior
    for stage, source in (("pilot", "prior"), ("holdout", "pilot"), ("drawn", "posterior")):
        if source in found and (path := found[source].path.with_name(f"{stage}.json")).exists():
            record = read_stage_record(path)
            if record.provenance.inputs[source] == found[source].checksum:
                found[stage] = record
    return found


def _prior_recipe(record: StageRecord) -> Record:
    return fill_in_defaults(record.provenance.settings)["recipe"] | {"posterior": None}
