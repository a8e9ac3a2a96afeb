"""One job of the workflow, as its script sees it: settings, inputs, and the record to write."""

import argparse
import gc
import json
import logging
import os
import platform
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

from pacssl.errors import InputError
from pacssl.storage import Record, read_record, write_record
from pacssl.study.fingerprint import code_fingerprint, digest

_PACKAGES = ("pacssl", "torch", "numpy", "scipy", "pillow")
_KINDS = {"data": "dataset", "results": "study", "certificate": "assessment"}


def record_kind(stage: str) -> str:
    return _KINDS.get(stage, stage)


def stamp_of(settings: Record, code: str, inputs: dict[str, str]) -> str:
    """Stands for a result's settings and code, and for those of all that it was made from."""
    return digest([settings, code, inputs])


@dataclass
class Job:
    stage: str
    output: Path
    """The stage's record. Other outputs lie beside it."""
    settings: Record
    paths: dict[str, Path]
    """The records of the inputs, each labelled `stage` or `stage/name`."""
    code: str
    machine: Record
    """What may differ between machines without making a result stale."""
    started: float = field(default_factory=time.monotonic)

    @cached_property
    def inputs(self) -> dict[str, Record]:
        return {
            label: read_record(path, record_kind(label.partition("/")[0]))
            for label, path in self.paths.items()
        }

    @cached_property
    def provenance(self) -> Record:
        """Stamped with the code and inputs that were really used, whatever was planned."""
        stamps = {label: record["provenance"]["stamp"] for label, record in self.inputs.items()}
        checksums = {label: record["checksum"] for label, record in self.inputs.items()}
        data = {r["provenance"]["data_checksum"] or r["checksum"] for r in self.inputs.values()}
        if "data" in self.inputs and len(data) > 1:
            raise InputError(
                f"{self.paths['data'].parent} is not the data that this run was trained on. Run "
                "the workflow again, and it retrains."
            )
        return {
            "stamp": stamp_of(self.settings, self.code, stamps),
            "settings": self.settings,
            "code": self.code,
            "inputs": checksums,
            "data_checksum": data.pop() if len(data) == 1 else None,
            "versions": {"python": platform.python_version()} | {p: version(p) for p in _PACKAGES},
            "threads": os.environ.get("OMP_NUM_THREADS"),
        }

    def finish(self, content: Record) -> None:
        """Write the record, last of the outputs: once it exists, the job is done."""
        seconds = round(time.monotonic() - self.started, 1)
        closing = {"checksum": digest(content), "seconds": seconds, "provenance": self.provenance}
        write_record(self.output, record_kind(self.stage), content | closing)


def run_job(work: Callable[[Job], None]) -> None:
    gc.freeze()  # the collector need not walk all of torch, now or at exit
    parser = argparse.ArgumentParser(description="One stage of the workflow; Snakemake calls it.")
    parser.add_argument("machine", type=json.loads)
    parser.add_argument("task", help="JSON, or a file of it")
    parser.add_argument("log", type=Path)
    arguments, script = parser.parse_args(), Path(sys.argv[0])
    inline = arguments.task.startswith("{")
    task = json.loads(arguments.task if inline else Path(arguments.task).read_bytes())
    output, log = Path(task["output"]), logging.getLogger("pacssl")
    try:
        logging.basicConfig(
            filename=arguments.log, format="%(asctime)s %(message)s", encoding="utf-8"
        )
        logging.captureWarnings(True)
        log.setLevel(logging.INFO)
        log.info("Making %s", output)
        paths = {label: Path(path) for label, path in task["inputs"].items()}
        code = code_fingerprint(script)
        work(Job(script.stem, output, task["settings"], paths, code, arguments.machine))
        log.info("Done")
    except (InputError, OSError) as error:
        log.error("%s", error)
        sys.exit(f"{script.stem} failed for {output.parent.name}: {error}")
    except Exception:
        log.exception("Failed")
        raise
