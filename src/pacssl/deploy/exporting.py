"""`pacssl export`: write a run's fixed network as one ONNX file, with the claims that cover it.

The export is run on the very images that certified the run. If it makes the same decisions, it
inherits the run's certificates. Otherwise it is certified itself.
"""

import glob
import os
import tempfile
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np
from scipy.special import softmax

from pacssl.certificates.certificate import Certificate, verify
from pacssl.certificates.claims import certify_export
from pacssl.certificates.reading import certified_decisions, refutations
from pacssl.classifier.decisions import Decisions
from pacssl.config.data_settings import DataSettings
from pacssl.data.preparing import prepare
from pacssl.data.readers.named import KNOWN
from pacssl.data.store import Split, open_dataset
from pacssl.deploy.deployed import DeployedModel, in_batches
from pacssl.deploy.onnx_file import (
    Runner,
    convert_module,
    is_export,
    onnx_runner,
    torch_runner,
    write_onnx,
)
from pacssl.evaluation.quantities import CLASSIFIER_QUANTITIES
from pacssl.runtime.tensors import copy_module
from pacssl.store.finished_runs import FinishedRun, read_data_settings
from pacssl.utils.errors import InputError
from pacssl.utils.output_files import EARLIER, Origin, OutputFiles
from pacssl.utils.storage import Record, file_digest
from pacssl.utils.text import format_count

# The run's other certificates are about probes that the file does not hold.
_INHERITED_QUANTITIES = ("loss", "zero_one", "top1_error", *CLASSIFIER_QUANTITIES)
_WITH_THRESHOLDS = ("holdout.answered_error", "holdout.set_miss", "holdout.miss_rate")
_FIELDS_IN_METADATA = (
    *("claim", "bound", "n", "delta", "delta_scope"),
    *("predictor", "assumptions", "warnings"),
)
_MARKER = ".pacssl"  # a folder that holds this file is never read as data


@dataclass(frozen=True)
class ExportClaims:
    """The certificates and thresholds that hold for an exported file."""

    comparison: str
    """Sentences on how the file compared with the certified network, and what follows from it."""
    decisions: Decisions
    certificates: dict[str, Certificate] = field(default_factory=dict)
    recertified: bool = False
    """Whether the certificates were issued for the export, instead of being the run's."""


def export(model: DeployedModel, out: Path, data: str | None) -> ExportClaims:
    """Write the ONNX file `out`, and any certificates of its own to `certificates_folder(out)`.

    `data` says where the run's images are, if they have moved. If they are not found, the file is
    written without claims.
    """
    (files := _output_files(out)).check_replaceable()
    with tempfile.TemporaryDirectory(prefix="pacssl-") as scratch:
        split = None
        try:
            split = find_certificate_split(model.run, Path(scratch), data)
        except (InputError, OSError) as error:
            if data:
                raise
            claims = claims_without_comparison(model, str(error))
        outputs = ["logits", "embedding"] if model.classes else ["embedding"]
        graph = convert_module(copy_module(model.module).float(), model.decoding.shape, outputs)
        if split:
            claims = compare_export(model, onnx_runner(graph), split)

    with files.replacing() as staging:
        write_onnx(new := staging / out.name, graph, _metadata(model, claims))
        if claims.recertified:
            subject = {"export": {"file": out.name, "sha256": file_digest(new)}}
            for name, certificate in claims.certificates.items():
                of_file = replace(certificate, provenance=certificate.provenance | subject)
                of_file.save(certificates_folder(new) / f"{name}.json")
            (certificates_folder(new) / _MARKER).touch()
    with suppress(OSError):  # it is removed only if it is empty
        certificates_folder(out).rmdir()
    return claims


def certificates_folder(out: Path) -> Path:
    """Return the folder for the certificates that are issued for the file `out`."""
    return out.parent / f"{out.name}.certificates"


def find_certificate_split(run: FinishedRun, scratch: Path, path: str | None = None) -> Split:
    """Return the very images that certified a run, or raise an `InputError`.

    They are taken from the study if it still has them. Otherwise they are decoded again into
    `scratch`, from `path` or from where the run read them.
    """
    for folder in run.data_folders():
        with suppress(InputError):
            if (dataset := open_dataset(folder)).manifest.checksum == run.data_checksum:
                return dataset.certificate
    settings = read_data_settings(run)
    if path:
        settings = _moved_to(path, settings)
    if not settings.path and settings.name not in KNOWN:
        raise InputError("The run does not say where its images are.")
    if settings.path and not Path(settings.path).expanduser().exists():
        raise InputError(f"There is no {settings.path}.")
    downloads = (scratch if settings.path else run.working_directory) / "downloads"
    if prepare(settings, scratch, downloads, {}).checksum != run.data_checksum:
        raise InputError(
            f"{settings.path or settings.name} does not hold exactly the images and labels that "
            "the run read."
        )
    dataset = open_dataset(scratch)
    return dataset.test if run.certified_on_test_split else dataset.certificate


def compare_export(model: DeployedModel, exported: Runner, split: Split) -> ExportClaims:
    """Run the export on the certificate split, and decide which claims cover it."""
    certified, certificates = model.certified_predictions, model.certificates
    outputs = _first_outputs(exported, split)
    if not np.isfinite(outputs).all():
        raise InputError("The export gives values that are not finite. Use `pacssl predict`.")
    if certified:
        expected = certified.held_out.logits
    else:
        expected = _first_outputs(torch_runner(model.module), split)
    changed = _count_changed_decisions(model, expected, outputs) if model.classes else {}
    differences = [f"in {format_count(count, kind)}" for kind, count in changed.items()]
    gap = np.abs(outputs - expected).max()
    differences.append(f"by at most {gap:.1e} in the {'logits' if changed else 'embeddings'}")
    comparison = (
        f"On the {len(split):,} certifying images, it differs from the certified network "
        f"{', '.join(differences)}."
    )
    if model.precision == "float32" and not any(changed.values()):
        names = (f"holdout.{name}" for name in _INHERITED_QUANTITIES)
        inherited = {name: certificates[name] for name in names if name in certificates}
        return ExportClaims(f"{comparison} The run's claims stand.", model.decisions, inherited)

    cause = "Decisions differ"
    if model.precision != "float32":
        cause = f"The certified network computes in {model.precision} and the export in float32"
    if not (certified and (top1 := certificates.get("holdout.top1_error"))):
        comparison += f" {cause}, so it has no claims."
        if model.classes:
            comparison += " Run the workflow again with `keep_weights: true`, then export."
        return _no_claims(model, comparison)
    predictions = replace(certified, held_out=replace(certified.held_out, logits=outputs))
    predictor = (
        f"The ONNX export, in float32 under onnxruntime, of this network: {model.description}"
    )
    issued = certify_export(certificates, predictions, model.classes, predictor, top1.provenance)
    comparison += f" {cause}, so the export itself was certified."
    return ExportClaims(comparison, certified_decisions(issued), issued, recertified=True)


def claims_without_comparison(model: DeployedModel, reason: str) -> ExportClaims:
    """Return what holds for an export if the certifying images were not found, for this reason."""
    return _no_claims(
        model,
        "The export was NOT compared with the certified predictions, so it has no claims and no "
        f"thresholds. {reason} Give the run's images with --data PATH.",
    )


def _no_claims(model: DeployedModel, comparison: str) -> ExportClaims:
    """Drop all thresholds, but keep the safe decision for a target that was not certified.

    That is to abstain on every image, or to call every image positive.
    """
    if not model.decisions.unmet:
        return ExportClaims(comparison, Decisions())
    others = {name: c for name, c in model.certificates.items() if name not in _WITH_THRESHOLDS}
    return ExportClaims(comparison, certified_decisions(others))


def _moved_to(path: str, settings: DataSettings) -> DataSettings:
    """Point the settings at `path`. A table of labels has moved along, if it is found there."""
    places = {"path": path}
    if settings.labels and settings.path:
        relative = os.path.relpath(settings.labels, settings.path)
        labels = os.path.normpath(Path(path).expanduser().absolute() / relative)
        if Path(labels).exists():
            places["labels"] = labels
    return settings.model_copy(update=places)


def _first_outputs(runner: Runner, split: Split) -> np.ndarray:
    """Return the logits of all images, or their embeddings if there is no probe."""
    return np.concatenate([runner(batch)[0] for batch in in_batches(split.images, 16, "compare")])


def _count_changed_decisions(
    model: DeployedModel, certified_logits: np.ndarray, logits: np.ndarray
) -> dict[str, int]:
    """Count the images that get another decision, for each kind of decision that is certified."""
    before, after = (softmax(x.astype(float), axis=1) for x in (certified_logits, logits))
    changed, decisions = {"label": certified_logits.argmax(1) != logits.argmax(1)}, model.decisions
    if certificate := model.certificates.get("holdout.answered_error"):
        # The claim rests on every test of the fixed sequence, not only on the last.
        statistics = certificate.statistics
        thresholds = np.array(statistics["thresholds"][: len(statistics["p_values"])])
        abstained, abstains = (x.max(1)[:, None] < thresholds for x in (before, after))
        changed["abstention"] = (abstained != abstains).any(1)
    if decisions.least_chance is not None:
        changed["set"] = (decisions.sets(before) != decisions.sets(after)).any(1)
    if decisions.least_positive is not None:
        changed["positive call"] = decisions.positive(before) != decisions.positive(after)
    return {kind: int(images.sum()) for kind, images in changed.items()}


def _metadata(model: DeployedModel, claims: ExportClaims) -> Record:
    """Collect all that a user of the file needs to know without pacssl."""
    return {
        "evidence_against": refutations(claims.certificates),
        "classes": model.classes,
        **model.decoding.model_dump(mode="json"),
        "resizing": model.decoding.recipe(),
        **asdict(claims.decisions),
        "claims": {
            name: {key: getattr(certificate, key) for key in _FIELDS_IN_METADATA}
            for name, certificate in claims.certificates.items()
        },
        "comparison": " ".join([claims.comparison, *claims.decisions.unmet]),
    }


def _output_files(out: Path) -> OutputFiles:
    """Describe the files that an export may replace: only those of an earlier, unedited export."""
    folder = certificates_folder(out).name
    patterns = (f"{glob.escape(folder)}/{name}" for name in ("holdout.*.json", _MARKER))
    remedy, earlier = "give --out another name", f"{folder}/{EARLIER}"
    return OutputFiles.at(out, remedy, *patterns, unlisted=_origin_of, earlier_folder=earlier)


def _origin_of(file: Path) -> Origin:
    """Say who wrote an unlisted file. An export may have been edited, so it is moved aside."""
    if file.name == _MARKER:
        return "own"
    with suppress(InputError):
        if is_export(file) or "export" in verify(file).provenance:
            return "earlier"
    return "foreign"
