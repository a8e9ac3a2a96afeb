"""Run stages: reuse a kept result, or call the stage function and write its record.

A stage function lies in any module of this package, and `pacssl.store.layout.FUNCTIONS` names it.
It takes a `StageContext`, and then by name the records of its inputs and its settings. A parameter
that is named after another stage makes that stage an input. The function returns the content of its
own record as a pydantic model, or None.

The workflow's jobs call `run_stage`. `run_study` does without Snakemake, in one process.
"""

import logging
import os
import platform
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_type_hints

from pydantic import BaseModel, Field, TypeAdapter

from pacssl.store.behaviour import fingerprint_behaviour
from pacssl.store.fingerprints import find_stage_function, fingerprint_stage
from pacssl.store.kept import KeptResults, output_files_of
from pacssl.store.layout import STAGES, checkpoint_of, files_of, stage_of, study_of
from pacssl.store.live_curve import EventFile
from pacssl.store.records import (
    Provenance,
    RequiredCode,
    StageRecord,
    input_label,
    read_stage_record,
    settings_in_key,
    write_stage_record,
)
from pacssl.utils.errors import InputError
from pacssl.utils.schema import Settings
from pacssl.utils.storage import Record, file_digest
from pacssl.utils.text import print_notice

if TYPE_CHECKING:  # a job has no need of the code that plans a study
    from pacssl.study.study import Study
    from pacssl.study.tasks import Task

log = logging.getLogger("pacssl")

_PACKAGES = ("pacssl", "torch", "numpy", "scipy", "pillow")
# A copy of an equivalent run's weights has the key that its own training would have.
_INPUTS_NOT_IN_KEY = ("original", "original_prior")

InputPaths = Mapping[str, Path | str | Sequence[Path | str]]
InputRecords = dict[str, StageRecord | list[StageRecord]]


class JobOptions(Settings):
    """What a job is told besides its settings. No option makes a stored result stale."""

    device: str = "auto"
    gpu_assigned: bool = False
    """Whether a scheduler has given the job a GPU, so that it need not wait for a free one."""
    keep_weights: bool | Literal["all"] = False
    """Accept kept weights and checkpoints of other code, as `RequiredCode` describes."""
    recompute: bool = False
    """Compute the result even if a kept one would do."""
    downloads: Path = Path("downloads")
    source: dict[str, str | None] = Field(default_factory=dict)
    """For `data`: the `path` of the images, and that of their `labels`."""
    summary: bool = False
    """For `report`: print a summary of the results."""
    attempt_key: str | None = None
    """For `certificate`, on a user's images: a digest of the runs that make up this attempt."""
    outdated: dict[Path, int] = Field(default_factory=dict)
    """For `results`: the stale tables and figures to remove, with their modification times."""


@dataclass(frozen=True)
class StageContext:
    """The first argument of a stage function: where it writes, and how it was asked to run."""

    record: Path
    """Where its record will lie. `run_stage` writes that, except for a data set."""
    files: list[Path]
    """Where to write its other files. Those for people are moved into place afterwards."""
    inputs: dict[str, StageRecord]
    """The records of its inputs, by their labels in its key."""
    provenance: Provenance
    options: JobOptions

    @property
    def study(self) -> Path:
        """The folder of the study."""
        return study_of(self.record)

    @property
    def weights(self) -> Path:
        """Where to write the stage's file of tensors."""
        return KeptResults(self.record).new_weights

    @property
    def required_code(self) -> RequiredCode:
        """The code whose kept results and checkpoints the job may use."""
        return RequiredCode(self.provenance.code, self.options.keep_weights)


def run_study(study: "Study", until: str = "report") -> None:
    """Run the jobs that `pacssl run` would, in this process, up to and with the stage `until`."""
    stages = list(STAGES)[: list(STAGES).index(until) + 1]
    done: list[Task] = []
    if searches := [task for task in study.open_searches() if task in study.wanted()]:
        run_tasks(study, done := study.with_inputs(searches))
        study.decide(searches)
    run_tasks(study, (t for t in study.wanted() if t.stage in stages and t not in done))


def run_tasks(study: "Study", tasks: Iterable["Task"]) -> None:
    """Run those of the tasks that are not up to date, in the given order."""

    def run(task: "Task") -> None:
        options = JobOptions(**study.options(task))
        run_stage(task.function, task.record, task.input_records(), task.settings, options)

    for task in [task for task in tasks if not task.up_to_date]:
        if (data := task.inputs.get("data")) and not data.has_files():  # deleted to save space
            run(data)
        run(task)


def run_stage(
    function: str, record: Path | str, inputs: InputPaths, settings: Record, options: JobOptions
) -> None:
    """Make the file `record` by calling the stage function named `function`, or by reuse.

    Each of the `inputs` is a path or a list of paths. The function gets those that are records,
    which are JSON files. Any other file is an input only so that Snakemake orders the jobs by it.
    """
    record = Path(record)
    stage, records = stage_of(record), _read_inputs(inputs)
    in_key = _label_inputs(records)
    data, original = in_key.get("data"), records.get("original")
    code = fingerprint_stage(stage, function, settings)
    provenance = Provenance(
        settings=settings_in_key(stage, settings),
        code=code | fingerprint_behaviour(record, settings, data.content["shape"] if data else ()),
        inputs={label: source.checksums(stage)[0] for label, source in in_key.items()},
        data_checksum=data.checksum if data else None,
        versions={"python": platform.python_version()} | {p: version(p) for p in _PACKAGES},
        threads=os.environ.get("OMP_NUM_THREADS"),
    )
    context = StageContext(record, files_of(record), in_key, provenance, options)
    compute = partial(_call, function, records, settings)
    if stage == "data":  # it writes its own record, the manifest
        compute(context)
    elif not (STAGES[stage].costly or context.files):
        write_stage_record(record, compute(context), provenance)
    elif not STAGES[stage].costly:
        write_stage_record(record, _replace_output_files(context, compute), provenance)
    elif isinstance(original, StageRecord):
        _reuse_or_compute(context, compute, _provenance_of_copy(provenance, original))
    else:
        _reuse_or_compute(context, compute, provenance)


def import_stage_function(function: str) -> Callable[..., BaseModel | None]:
    """Import the stage function of this name."""
    module = find_stage_function(function)[0].stem
    return getattr(import_module(f"pacssl.stages.{module}"), function)


def _call(name: str, records: InputRecords, settings: Record, context: StageContext) -> Record:
    """Call a stage function, with each setting converted to the type of its parameter."""
    function = import_stage_function(name)
    types = get_type_hints(function)
    typed = {key: TypeAdapter(types[key]).validate_python(value) for key, value in settings.items()}
    result = function(context, **records, **typed)
    return result.model_dump(mode="json") if result else {}


def _read_inputs(inputs: InputPaths) -> InputRecords:
    records: InputRecords = {}
    for name, given in inputs.items():
        if isinstance(given, Path | str):
            if Path(given).suffix == ".json":
                records[name] = read_stage_record(Path(given))
        elif given and Path(given[0]).suffix == ".json":
            records[name] = [read_stage_record(Path(path)) for path in given]
    return records


def _label_inputs(records: InputRecords) -> dict[str, StageRecord]:
    """The inputs by their labels in the key. It raises an error if they do not belong together."""
    single: dict[str, StageRecord] = {}
    listed: dict[str, StageRecord] = {}
    for name, value in records.items():
        if isinstance(value, list):
            listed |= {input_label(record.path): record for record in value}
        elif name not in _INPUTS_NOT_IN_KEY:
            single[name] = value
    for record in single.values():
        if changed := record.changed_inputs(single):
            raise InputError(
                f"{record.path} was made from another {changed[0]} than the one that is here now. "
                "Run the whole workflow again."
            )
    return single | listed


def _provenance_of_copy(provenance: Provenance, original: StageRecord) -> Provenance:
    """The record of copied weights names the run, the code and the versions that trained them."""
    training = original.provenance.model_dump(include={"code", "versions", "threads"})
    training["copied_from"] = original.provenance.copied_from or original.path.parent.name
    return provenance.model_copy(update=training)


def _replace_output_files(
    context: StageContext, compute: Callable[[StageContext], Record]
) -> Record:
    """Let a stage write its files for people in a scratch folder. Returns its record's content."""
    outputs = output_files_of(context.record)
    with outputs.replacing() as scratch:
        files = [scratch / file.relative_to(outputs.folder) for file in context.files]
        content = compute(replace(context, files=files))
        if STAGES[stage_of(context.record)].presents_results:
            content = {"files": {file.name: file_digest(file) for file in files}}
    return content


def _reuse_or_compute(
    context: StageContext, compute: Callable[[StageContext], Record], provenance: Provenance
) -> None:
    """Make a kept result with the job's key current, or else a new one with this `provenance`."""
    kept, options = KeptResults(context.record), context.options
    kept.folder.mkdir(parents=True, exist_ok=True)
    with kept.lock():
        kept.keep_current()
        code = context.required_code
        if not options.recompute and (old := kept.find(provenance.settings, code, context.inputs)):
            notice = f"{kept.stage} for {context.record.parent.name}: reusing a kept result."
            log.info("%s", notice)
            print_notice(notice)
            kept.make_current(old.path)
            EventFile(context.record).show(old.content.get("curve", []))
            return
        kept.new_weights.unlink(missing_ok=True)
        started = time.monotonic()
        content = compute(context)
        kept.make_current(kept.keep_new(content, provenance, round(time.monotonic() - started, 1)))
        checkpoint_of(context.record).unlink(missing_ok=True)
