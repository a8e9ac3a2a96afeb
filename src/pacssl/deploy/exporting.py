"""Write a run's fixed network as one ONNX file, with the claims that cover that file."""

import tempfile
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict, replace
from pathlib import Path

from pacssl.bounds.certificate import verify
from pacssl.bounds.reading import refutations
from pacssl.deploy.agreement import Coverage, compare, uncompared
from pacssl.deploy.certifying import certifying_split
from pacssl.deploy.deployed import Deployed
from pacssl.deploy.onnx_file import convert_module, is_export, onnx_runner, write_onnx
from pacssl.errors import InputError
from pacssl.storage import Record, file_digest

_STATED = ("claim", "bound", "n", "delta", "delta_scope", "predictor", "assumptions", "warnings")
_MARKER = ".pacssl"  # so that the folder is never read as data


def records_folder(out: Path) -> Path:
    return out.parent / f"{out.name}.certificates"


def export(deployed: Deployed, out: Path, data: str | None) -> Coverage:
    """`data` names the run's images if they have moved."""
    earlier, folder = _earlier_records(out), records_folder(out)
    with tempfile.TemporaryDirectory(prefix="pacssl-") as scratch:
        split = None
        try:
            split = certifying_split(deployed.run, Path(scratch), data)
        except (InputError, OSError) as error:
            if data:
                raise
            coverage = uncompared(deployed, str(error))
        outputs = ["logits", "embedding"] if deployed.classes else ["embedding"]
        graph = convert_module(deepcopy(deployed.module).float(), deployed.decoding.shape, outputs)
        if split:
            coverage = compare(deployed, onnx_runner(graph), split)

    for file in (*earlier, folder / _MARKER):  # first, so that none stands beside another network
        file.unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()
    write_onnx(out, graph, _metadata(deployed, coverage))
    if coverage.own:
        subject = {"export": {"file": out.name, "sha256": file_digest(out)}}
        for name, record in coverage.certificates.items():
            replace(record, provenance=record.provenance | subject).save(folder / f"{name}.json")
        (folder / _MARKER).touch()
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
