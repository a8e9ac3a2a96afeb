"""One job of the workflow: reuse a kept result, or run the stage and write its record."""

import argparse
import gc
import json
import logging
import os
import platform
import signal
import sys
import time
from functools import cached_property
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from pydantic import Field

from pacssl.errors import InputError
from pacssl.schema import Model, Settings
from pacssl.storage import Record, atomic, digest, write_record
from pacssl.study.archive import Archive, is_whole
from pacssl.study.fingerprint import stage_code
from pacssl.study.places import STAGES, noted_manifest
from pacssl.study.pulse import beating
from pacssl.study.records import Provenance, StageSettings, Stored, read_stored, record_kind

log = logging.getLogger("pacssl")

_PACKAGES = ("pacssl", "torch", "numpy", "scipy", "pillow")


class Machine(Settings):
    """What may differ between machines without making a result stale."""

    device: str = "auto"
    counted: bool = False
    """A scheduler limits the jobs on GPUs, so this one need not wait for a card."""
    downloads: Path = Path("downloads")
    source: Record = Field(default_factory=dict)
    """Where the data's files are."""


class Job(Settings):
    stage: str
    output: Path
    """The stage's record. Other outputs lie beside it."""
    given: Record
    """The settings, as the plan wrote them."""
    paths: dict[str, Path]
    """The records of the inputs, each labelled `stage` or `stage/name`."""
    original_paths: dict[str, Path] = Field(default_factory=dict)
    """For a twin: the records of the run whose training it takes, by stage."""
    expected: dict[str, list[str]] = Field(default_factory=dict)
    """For `results`: the signature that the plan asks of each input."""
    any_code: bool = False
    """Accept a kept result, whichever code made it."""
    forced: bool = False
    machine: Machine = Machine()

    @cached_property
    def settings(self) -> StageSettings:
        return StageSettings.model_validate(self.given)

    @cached_property
    def inputs(self) -> dict[str, Stored]:
        return {label: read_stored(p, label.partition("/")[0]) for label, p in self.paths.items()}

    @cached_property
    def originals(self) -> dict[str, Stored]:
        return {stage: read_stored(path, stage) for stage, path in self.original_paths.items()}

    def given_a_gpu(self) -> "Job":
        """By a scheduler."""
        machine = self.machine.model_copy(update={"device": "cuda", "counted": True})
        return self.model_copy(update={"machine": machine})

    def read(self, label: str, model: type[Model]) -> Model:
        return self.inputs[label].typed(model)

    @cached_property
    def archive(self) -> Archive:
        return Archive(self.output)

    @cached_property
    def provenance(self) -> Provenance:
        """With the code and inputs that are really used, whatever was planned."""
        data = self.inputs.get("data")
        return Provenance(
            settings=self.given,
            code=stage_code(self.stage, self.given),
            inputs={
                label: stored.checksums(self.stage)[0] for label, stored in self.inputs.items()
            },
            data_checksum=data.checksum if data else None,
            versions={"python": platform.python_version()} | {p: version(p) for p in _PACKAGES},
            threads=os.environ.get("OMP_NUM_THREADS"),
        )

    def run(self) -> None:
        if self.stage != "results":  # which marks such runs as stale
            for label, stored in self.inputs.items():
                if source := next(stored.outdated_inputs(label, self.inputs), None):
                    raise InputError(
                        f"{stored.path} was made from another {source} than the one that is here "
                        "now. Run the whole workflow again."
                    )
        if self.stage == "data":  # its record is the manifest
            import_module("pacssl.stages.make_data").run(self)
            with atomic(noted_manifest(self.output)) as scratch:
                scratch.write_bytes(self.output.read_bytes())
        elif not STAGES[self.stage].costly:
            write_record(self.output, record_kind(self.stage), self._work())
        else:
            self.archive.folder.mkdir(parents=True, exist_ok=True)
            with self.archive.lock():
                self.archive.adopt()
                self.archive.show(self._kept_result() or self._new_result())

    def _kept_result(self) -> Path | None:
        code = None if self.any_code else self.provenance.code
        for entry in () if self.forced else self.archive.matching(self.given, code, self.inputs):
            if set(entry.provenance.inputs) == set(self.inputs) and is_whole(entry):
                note = f"{self.stage} for {self.output.parent.name}: reusing a kept result."
                log.info("%s", note)
                print(note, file=sys.stderr)
                return entry.path
        return None

    def _new_result(self) -> Path:
        self.archive.new_weights.unlink(missing_ok=True)
        entry = self.archive.keep(self._work())
        self.output.with_suffix(".checkpoint").unlink(missing_ok=True)
        return entry

    def _work(self) -> Record:
        provenance, original = self.provenance, self.originals.get(self.stage)
        if original:  # the record names the code that really trained
            made = original.provenance.model_dump(include={"code", "versions", "threads"})
            made["copied_from"] = original.provenance.copied_from or original.path.parent.name
            provenance = provenance.model_copy(update=made)
        module = import_module(f"pacssl.stages.make_{'twin' if original else self.stage}")
        started, result = time.monotonic(), module.run(self)
        content = result.model_dump(mode="json") if isinstance(result, Settings) else result or {}
        seconds = round(time.monotonic() - started, 1)
        stated = provenance.model_dump(mode="json", exclude_defaults=True)
        return content | {"checksum": digest(content), "seconds": seconds, "provenance": stated}


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a checkpoint makes any moment a safe one to end
    parser = argparse.ArgumentParser(description="One stage of the workflow; Snakemake calls it.")
    parser.add_argument("job", help="JSON, or a file of it")
    parser.add_argument("log", type=Path)
    given = parser.parse_args()
    inline = given.job.startswith("{")
    job = Job.model_validate(json.loads(given.job if inline else Path(given.job).read_bytes()))
    try:
        logging.basicConfig(filename=given.log, format="%(asctime)s %(message)s", encoding="utf-8")
        logging.captureWarnings(True)
        log.setLevel(logging.INFO)
        log.info("Making %s", job.output)
        with beating(given.log, job.stage):
            job.run()
        log.info("Done")
        gc.freeze()  # the collector need not walk all of torch at exit
    except (InputError, OSError) as error:
        log.error("%s", error)
        sys.exit(f"{job.stage} failed for {job.output.parent.name}: {error}")
    except Exception:
        log.exception("Failed")
        raise


if __name__ == "__main__":
    main()
