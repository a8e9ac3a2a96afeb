"""A task is one planned job. It knows its inputs, and whether its stored result is current."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path

from pacssl.store.fingerprints import find_stage_function, fingerprint_stage
from pacssl.store.layout import FUNCTIONS, STAGES, checkpoint_of, weights_of
from pacssl.store.records import StageRecord, find_stage_record, input_label, may_resume
from pacssl.study.runs import Run
from pacssl.utils.storage import Record


@dataclass(eq=False, repr=False)
class Task:
    """One job of a study: a stage of a data set, a prior or a run, or a table or a figure."""

    folder: Path
    """The folder of the study."""
    stage: str
    name: str
    """The name of its data set's, prior's or run's folder, or that of its table or figure."""
    rule: str
    """The rule that does the job. It has the stage's name, except for frozen and copied weights."""
    settings: Record
    """The settings that the stage function takes, and no others."""
    inputs: dict[str, "Task"] = field(default_factory=dict)
    """The tasks whose records it reads, by their stage."""
    input_lists: dict[str, list["Task"]] = field(default_factory=dict)
    """The inputs of which there may be any number, by the stage function's parameter."""
    run: Run | None = None
    """The run that it belongs to, or the first of those that share it."""
    accepts_any_code: bool = False
    """Whether the stored result will do whichever code made it, as under `keep_weights`."""
    behaviours: dict[str, str] = field(default_factory=dict)
    """Fingerprints of the tensors and the output of the user's code."""
    original: "Task | None" = None
    """The training of an equivalent run, if this task copies that in place of training."""

    @property
    def function(self) -> str:
        """The name of the stage function that the job calls."""
        return FUNCTIONS[self.rule]

    @cached_property
    def path(self) -> str:
        """The path of its record, from the study's folder."""
        return STAGES[self.stage].record.format(name=self.name)

    @cached_property
    def record(self) -> Path:
        """The path of its record."""
        return self.folder / self.path

    @property
    def files(self) -> list[Path]:
        """Its record, followed by the other files that it writes, apart from weights."""
        others = STAGES[self.stage].files
        return [self.record, *(self.folder / file.format(name=self.name) for file in others)]

    @property
    def log(self) -> Path:
        """The path of its log."""
        if STAGES[self.stage].presents_results:
            return self.folder / "logs" / f"{self.record.stem}.log"
        return self.record.with_name(f"{self.stage}.log")

    @property
    def checkpoint(self) -> Path:
        """The file in which the job saves its progress."""
        return checkpoint_of(self.record)

    @property
    def trains(self) -> bool:
        """Whether the job trains, and does not just store a frozen encoder or copy weights."""
        return STAGES[self.stage].trains and self.rule == self.stage

    def connect(self, earlier: Mapping[str, "Task"]) -> None:
        """Take as inputs those earlier tasks whose stage is a parameter of the stage function."""
        parameters = find_stage_function(self.function)[1]
        names = (name for name in parameters if name not in self.settings)
        self.inputs = {name: earlier[name] for name in names if name in earlier}

    @property
    def inputs_in_key(self) -> dict[str, "Task"]:
        """The inputs that its result depends on, by their labels in its record."""
        listed = chain.from_iterable(self.input_lists.values())
        return self.inputs | {input_label(task.record): task for task in listed}

    @property
    def copied_inputs(self) -> dict[str, "Task"]:
        """The extra inputs of a job that copies an equivalent run's weights."""
        if not self.original:
            return {}
        prior = self.original.inputs.get("prior")
        return {"original": self.original} | ({"original_prior": prior} if prior else {})

    def input_records(self) -> dict[str, Path | list[Path]]:
        """Return the records that the stage function takes, by its parameters' names."""
        single = {name: task.record for name, task in (self.inputs | self.copied_inputs).items()}
        lists = {name: [task.record for task in tasks] for name, tasks in self.input_lists.items()}
        return single | lists

    def resumes(self, key: str) -> bool:
        """Return whether the job would go on from a checkpoint with this key."""
        inputs = {label: task.stored for label, task in self.inputs.items() if task.stored}
        return may_resume(self.stage, self.settings, self.code, inputs, key)

    def has_files(self) -> bool:
        """Return whether all of `files` exist."""
        return all(file.exists() for file in self.files)

    @cached_property
    def code(self) -> dict[str, str] | None:
        """The fingerprints that a current result has, or None if any code will do."""
        if self.accepts_any_code:
            return None
        # The record of a copy holds the code that trained the original.
        function = FUNCTIONS[self.stage] if self.original else self.function
        return fingerprint_stage(self.stage, function, self.settings) | self.behaviours

    @cached_property
    def stored(self) -> StageRecord | None:
        """Its stored record, if there is one."""
        return find_stage_record(self.record)

    @cached_property
    def changes(self) -> list[str]:
        """The reasons why the stored result is stale, in words. Without one, there are none."""
        if not (stored := self.stored):
            return []
        changes, inputs = stored.changes(self.settings, self.code), self.inputs_in_key
        records = {label: task.stored for label, task in inputs.items() if task.stored}
        added_or_removed = inputs.keys() ^ stored.provenance.inputs
        labels = {*stored.changed_inputs(records), *added_or_removed}
        stages = sorted({label.partition("/")[0] for label in labels})
        changes += [f"its input {stage} changed" for stage in stages]
        if self.stage != "data":  # decoded images may be deleted to save space
            has_weights = stored.weights_file or STAGES[self.stage].trains
            files = [*self.files, weights_of(self.record)] if has_weights else self.files
            changes += [f"{file.name} is missing" for file in files if not file.exists()]
        return changes

    @cached_property
    def up_to_date(self) -> bool:
        """Whether its result is stored, and nothing has changed here or upstream."""
        if not self.stored or self.changes:
            return False
        return all(task.up_to_date for task in self.inputs_in_key.values())

    def __getstate__(self) -> Record:
        # A cluster's jobs get the tasks as a pickle, and do not need thousands of records.
        return {key: value for key, value in vars(self).items() if key != "stored"}


def upstream(tasks: Iterable[Task], originals: bool = True) -> set[Task]:
    """Return these tasks and all that they need, with or without the `originals` of copies."""
    needed, waiting = set(), list(tasks)
    while waiting:
        if (task := waiting.pop()) not in needed:
            needed.add(task)
            waiting += chain(task.inputs.values(), *task.input_lists.values())
            if originals:
                waiting += task.copied_inputs.values()
    return needed
