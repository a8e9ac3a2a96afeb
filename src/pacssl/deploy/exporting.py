"""Write a run's fixed network as one ONNX file, with the claims that cover that file."""

import glob
import tempfile
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from pacssl.certificates.reading import refutations
from pacssl.certificates.verification import verify
from pacssl.deploy.agreement import Coverage, compare, uncompared
from pacssl.deploy.certifying import certifying_split
from pacssl.deploy.deployed import Deployed
from pacssl.deploy.onnx_file import convert_module, is_export, onnx_runner, write_onnx
from pacssl.runtime.tensors import copy_module
from pacssl.utils.errors import InputError
from pacssl.utils.output_files import EARLIER, Origin, OutputFiles
from pacssl.utils.storage import Record, file_digest

_STATED = ("claim", "bound", "n", "delta", "delta_scope", "predictor", "assumptions", "warnings")
_MARKER = ".pacssl"  # so that the folder is never read as data


def records_folder(out: Path) -> Path:
    return out.parent / f"{out.name}.certificates"


def export(deployed: Deployed, out: Path, data: str | None) -> Coverage:
    """`data` names the run's images if they have moved."""
    (written := _written(out)).refuse_foreign()
    with tempfile.TemporaryDirectory(prefix="pacssl-") as scratch:
        split = None
        try:
            split = certifying_split(deployed.run, Path(scratch), data)
        except (InputError, OSError) as error:
            if data:
                raise
            coverage = uncompared(deployed, str(error))
        outputs = ["logits", "embedding"] if deployed.classes else ["embedding"]
        graph = convert_module(
            copy_module(deployed.module).float(), deployed.decoding.shape, outputs
        )
        if split:
            coverage = compare(deployed, onnx_runner(graph), split)

    with written.replacing() as staging:
        write_onnx(new := staging / out.name, graph, _metadata(deployed, coverage))
        if coverage.own:
            subject = {"export": {"file": out.name, "sha256": file_digest(new)}}
            for name, record in coverage.certificates.items():
                own = replace(record, provenance=record.provenance | subject)
                own.save(records_folder(new) / f"{name}.json")
            (records_folder(new) / _MARKER).touch()
    with suppress(OSError):  # if it is empty
        records_folder(out).rmdir()
    return coverage


def _written(out: Path) -> OutputFiles:
    folder = records_folder(out).name
    records = (f"{glob.escape(folder)}/{name}" for name in ("holdout.*.json", _MARKER))
    remedy, shelf = "give --out another name", f"{folder}/{EARLIER}"
    return OutputFiles.at(out, remedy, *records, unlisted=_unlisted, shelf=shelf)


def _unlisted(file: Path) -> Origin:
    """An export says so itself, but not whether it has been edited."""
    if file.name == _MARKER:
        return "own"
    with suppress(InputError):
        if is_export(file) or "export" in verify(file).provenance:
            return "earlier"
    return "foreign"


def _metadata(deployed: Deployed, coverage: Coverage) -> Record:
    records = coverage.certificates
    return {
        "evidence_against": refutations(records),
        "classes": deployed.classes,
        **deployed.decoding.model_dump(mode="json"),
        "resizing": deployed.decoding.recipe(),
        **asdict(coverage.decisions),
        "claims": {name: {key: getattr(r, key) for key in _STATED} for name, r in records.items()},
        "comparison": " ".join([coverage.comparison, *coverage.decisions.unmet]),
    }
