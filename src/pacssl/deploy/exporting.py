"""Write a run's fixed network as one ONNX file, with the claims that cover that file."""

import tempfile
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from pacssl.bounds.certificate import verify
from pacssl.bounds.classifier import Decisions
from pacssl.deploy.agreement import Coverage, compare, uncompared
from pacssl.deploy.answers import uncertified_abstention
from pacssl.deploy.certifying import certifying_split
from pacssl.deploy.fixed import load_fixed
from pacssl.deploy.onnx_file import convert_module, is_export, onnx_runner, write_onnx
from pacssl.errors import InputError
from pacssl.storage import Record, file_digest
from pacssl.stored_run import StoredRun
from pacssl.trained import TrainedEncoder

_STATED = ("claim", "bound", "n", "delta", "delta_scope", "predictor", "assumptions", "warnings")
_RESIZING = (
    "Turn the photo upright by its EXIF tag, put white behind what is transparent, convert it to "
    "RGB (or to gray, for one channel), crop the largest central part that has the proportions of "
    "`shape`, and resize that to `shape` with Pillow's `interpolation`, as ImageOps.fit does."
)


def records_folder(out: Path) -> Path:
    return out.parent / f"{out.name}.certificates"


def export(run: StoredRun, out: Path, encoder: str | None, data: str | None) -> Coverage:
    """`encoder` names the user's own module, and `data` the run's images if they have moved."""
    earlier, model = _earlier_records(out), load_fixed(run, encoder)
    module = model.module()
    precision = str(module.get_buffer("precision").dtype).removeprefix("torch.")
    with tempfile.TemporaryDirectory(prefix="pacssl-") as scratch:
        split = None
        try:
            split = certifying_split(run, Path(scratch), data)
        except (InputError, OSError) as error:
            if data:
                raise
            coverage = uncompared(model, precision, str(error))
        outputs = ["logits", "embedding"] if model.classes else ["embedding"]
        graph = convert_module(module.float(), model.decoding["shape"], outputs)
        if split:
            coverage = compare(run, model, precision, onnx_runner(graph), split)
    if warning := uncertified_abstention(coverage.certificates):
        coverage = replace(coverage, comparison=f"{coverage.comparison} {warning}")

    for file in earlier:  # first, so that they never stand beside another network
        file.unlink()
    with suppress(OSError):
        records_folder(out).rmdir()
    write_onnx(out, graph, _metadata(model, coverage))
    subject = {"export": {"file": out.name, "sha256": file_digest(out)}}
    for name, record in coverage.certificates.items() if coverage.own else ():
        tied = replace(record, provenance=record.provenance | subject)
        tied.save(records_folder(out) / f"{name}.json")
    return coverage


def _earlier_records(out: Path) -> list[Path]:
    """Of the export that this one replaces. Nothing else may be in its way."""
    folder = records_folder(out)
    records = sorted(folder.glob("holdout.*.json"))
    foreign = [out] if out.exists() and not is_export(out) else []
    foreign += [folder] if folder.exists() and not folder.is_dir() else []
    foreign = foreign or [file for file in records if "export" not in verify(file).provenance]
    if foreign:
        raise InputError(
            f"{foreign[0]} is in the way, and is no earlier export. Move it, or give --out "
            "another name."
        )
    return records


def _metadata(model: TrainedEncoder, coverage: Coverage) -> Record:
    records = coverage.certificates
    claims = {name: {key: getattr(r, key) for key in _STATED} for name, r in records.items()}
    return (
        {"classes": model.classes, **model.decoding, "resizing": _RESIZING}
        | asdict(Decisions.of(records))
        | {"claims": claims, "comparison": coverage.comparison}
    )
