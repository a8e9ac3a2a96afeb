"""Open a finished run, of the workflow or of `pacssl certify`, in any format version.

A `FinishedRun` says where the run's weights, probes and certificates are, and how its images were
read. Code that deploys a run needs to know no more about folders or about earlier versions.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pacssl.certificates.certificate import Certificate, verify
from pacssl.config.data_settings import DataSettings
from pacssl.store.contents import Fitted
from pacssl.store.layout import weights_of
from pacssl.store.migration import read_listed_data_settings, upgrade_data_settings
from pacssl.store.output_folder import CERTIFY_RECORD, TENSOR_FILES
from pacssl.store.records import StageRecord, fill_in_defaults, read_stage_record
from pacssl.utils.errors import InputError
from pacssl.utils.schema import Settings, validate_as
from pacssl.utils.storage import Record, read_record

_RUN_RECORDS = ("posterior.json", "certificate.json", CERTIFY_RECORD)  # any marks a run's folder
_PLACES_OF_RUNS = (".", "*", "runs/*", "*/runs/*", "results/*/runs/*")


class _CertifyRecord(Settings):
    """The record that `pacssl certify` leaves beside its certificates."""

    checksums: dict[str, str]  # of its tensor files, by kind
    data: DataSettings | None = None
    data_checksum: str | None = None
    files: tuple[str, ...] = ()  # format version 2 did not list them


@dataclass(frozen=True)
class FinishedRun:
    """The files of one run."""

    folder: Path
    certificates: Path
    files: dict[str, tuple[Path, str]]
    """Path and checksum of `prior`, `pilot`, `posterior`, `drawn` and `scores`, if it has them.

    Where a fine-tuned network won in validation, `finetune` takes the place of `prior`.
    """
    data_checksum: str | None
    """The checksum of the prepared data set that it was measured on."""
    certify_data: DataSettings | None = None
    """The data settings, if `pacssl certify` made the run from images. A study stores its own."""

    @property
    def working_directory(self) -> Path:
        """The folder that holds `results/`, wherever it has been moved to."""
        return self.folder if self.certify_data else self.folder.parent.parent.parent.parent

    @property
    def certified_on_test_split(self) -> bool:
        """Whether the data set's test split certified, as it did in format version 2."""
        return bool(self.certify_data and self.certify_data.shuffled)

    def data_folders(self) -> list[Path]:
        """List the prepared data sets among which the run's may be, unless it was deleted."""
        if self.certify_data:
            return list(self.folder.glob("results/*/data/*"))
        return list(self.folder.parent.parent.glob("data/*"))

    def read_certificates(self, family: str) -> tuple[dict[str, Certificate], list[str]]:
        """Verify a family's certificates. Return those about these files, and why others fail."""
        certificates, problems = {}, []
        for path in sorted(self.certificates.glob(f"{family}.*.json")):
            try:
                certificate = verify(path)
            except InputError as error:
                problems.append(str(error))
                continue
            if certificate.quantity == path.stem and self._has_files_of(certificate):
                certificates[certificate.quantity] = certificate
            else:
                problems.append(f"{path} is not about the weights and probe that were found.")
        return certificates, problems

    def _has_files_of(self, certificate: Certificate) -> bool:
        provenance = certificate.provenance
        measured = dict(provenance.get("files") or provenance.get("weights") or {})
        if self.certify_data and "pilot" not in self.files:  # without labels, no probe is published
            measured.pop("pilot", None)
        present = {kind: checksum for kind, (_, checksum) in self.files.items()}
        return bool(measured) and measured.items() <= present.items()


def open_run(folder: Path) -> FinishedRun:
    """Open the run in `folder`, or the only one below it, or the one that their study selected."""
    run = _find_run(folder)
    if (run / CERTIFY_RECORD).exists():
        return _open_certify_output(run)
    return _open_finetuned_run(run) if (run / "finetune.json").exists() else _open_study_run(run)


def read_data_settings(run: FinishedRun) -> DataSettings:
    """Return settings with which today's code cuts the run's images into the same splits."""
    if run.certify_data:
        return run.certify_data
    if not (record := _find_data_record(run)):  # format version 1, with `data/` deleted
        listed = read_listed_data_settings(run.folder)
        return validate_as(DataSettings, upgrade_data_settings(listed, format_version=1))
    settings, source = dict(record.provenance.settings["data"]), record.provenance.source
    # Each path is stored twice. The relative one holds if the whole project has moved.
    for key, absolute, relative in zip(("path", "labels"), source[::2], source[1::2], strict=False):
        moved = run.working_directory / relative
        settings[key] = str(moved) if moved.exists() else absolute
    settings = upgrade_data_settings(settings, record.format_version)
    return validate_as(DataSettings, settings, f"{record.path}: ")


def _find_data_record(run: FinishedRun) -> StageRecord | None:
    """Look in `data/`, and then for the copy in `.stamps/` that outlives the images."""
    for path in sorted(run.folder.parent.parent.glob("*/*/dataset.json"), reverse=True):
        with suppress(InputError):  # damage to another data set must not stop this run
            if (record := read_stage_record(path)).checksum == run.data_checksum:
                return record
    return None


def _find_run(folder: Path) -> Path:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give a run's folder, or a study's.")
    for place in _PLACES_OF_RUNS:
        records = (path for name in _RUN_RECORDS for path in folder.glob(f"{place}/{name}"))
        runs = sorted({path.parent for path in records})
        if len(runs) > 1:
            runs = _selected_runs(runs) or runs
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


def _selected_runs(runs: list[Path]) -> list[Path]:
    """Leave out the runs that lost a search, and those that an earlier config made."""
    selected = []
    studies = {run.resolve().parent.parent for run in runs if run.parent.name == "runs"}
    for study in sorted(studies):
        if not (study / "study.json").exists():
            return []
        entries = read_record(study / "study.json", "study")["runs"]
        selected += [study / "runs" / entry["name"] for entry in entries if entry["selected"]]
    return [run for run in runs if run.resolve() in selected]


def _open_certify_output(folder: Path) -> FinishedRun:
    stored = read_record(path := folder / CERTIFY_RECORD, "frozen")
    content = {key: value for key, value in stored.items() if not key.startswith("format")}
    record = validate_as(_CertifyRecord, content, f"{path}: ")
    files = {kind: (folder / TENSOR_FILES[kind], sha) for kind, sha in record.checksums.items()}
    data = None
    if record.data:
        settings = record.data.model_dump(exclude_unset=True)
        data = DataSettings(**upgrade_data_settings(settings, stored["format_version"]))
    return FinishedRun(folder, folder, files, record.data_checksum, data)


def _open_study_run(folder: Path) -> FinishedRun:
    records, files = _stage_records(folder), {}
    for stage, record in records.items():
        if stage == "holdout":
            kind, checksum = "scores", record.weights_file
        elif stage == "drawn":
            kind, checksum = stage, record.content["weights"][stage]
        else:
            kind, checksum = stage, record.content_as(Fitted).weights
        if checksum:
            files[kind] = weights_of(record.path), checksum
    last = records.get("holdout") or records.get("posterior")  # format version 1 has no holdout
    data_checksum = last.provenance.data_checksum if last else None
    return FinishedRun(folder, folder / "certificates", files, data_checksum)


def _open_finetuned_run(folder: Path) -> FinishedRun:
    """List only the network that won, since the pilot and the certificates fit no other."""
    winner = read_stage_record(folder / "winner.json")
    records = {"finetune": folder / "finetune.json", "pilot": folder / "validation.json"}
    records["scores"] = winner.path
    if prior := _find_prior(winner):
        records["prior"] = prior.path
    checksums = winner.content["weights"]
    files = {k: (weights_of(path), checksums[k]) for k, path in records.items() if k in checksums}
    return FinishedRun(folder, folder / "certificates", files, winner.provenance.data_checksum)


def _stage_records(run: Path) -> dict[str, StageRecord]:
    """Read the run's records and those of its prior, by stage, leaving out any that is stale."""
    records = {}
    if (run / "posterior.json").exists():
        records["posterior"] = read_stage_record(run / "posterior.json")
    # A frozen encoder's run has no posterior, and only its certificate names the prior.
    first_record = records.get("posterior") or read_stage_record(run / "certificate.json")
    if prior := _find_prior(first_record):
        records["prior"] = prior
    for stage, source in (("pilot", "prior"), ("holdout", "pilot"), ("drawn", "posterior")):
        if source in records and (path := records[source].path.with_stem(stage)).exists():
            record = read_stage_record(path)
            if record.provenance.inputs[source] == records[source].checksum:
                records[stage] = record
    return records


def _find_prior(record: StageRecord) -> StageRecord | None:
    """Find the prior of a run's record. A record knows its inputs by checksum, not by folder."""
    inputs, study = record.provenance.inputs, record.path.parents[2]
    for path in sorted(study.glob("priors/*/prior.json"), reverse=True):
        with suppress(InputError):  # damage to another prior must not stop this run
            if (prior := read_stage_record(path)).checksum != inputs.get("prior"):
                continue
            # Untrained priors of different recipes have equal weights.
            if _prior_recipe(prior) != _prior_recipe(record):
                continue
            if record.stage != "certificate":
                return prior
            # A frozen encoder has the same weights and recipe on every data set.
            if read_stage_record(path.with_stem("holdout")).checksum == inputs["holdout"]:
                return prior
    return None


def _prior_recipe(record: StageRecord) -> Record:
    recipe = fill_in_defaults(record.provenance.settings)["recipe"]
    return recipe | {"posterior": None, "finetune": None}
