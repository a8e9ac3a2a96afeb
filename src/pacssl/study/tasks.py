"""A task is one planned job. It knows its inputs, and whether its stored result is current.

Two trainings are equivalent if their recipes differ only by a constant factor in the loss, and the
objective divides the loss by its range before it adds the KL term. The factor then changes no
gradient, whatever the optimiser. Only one of them trains, and the others' tasks copy its weights.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Literal

from pacssl.store.fingerprints import find_stage_function, fingerprint_stage
from pacssl.store.layout import FUNCTIONS, STAGES, checkpoint_of, weights_of
from pacssl.store.records import (
    RequiredCode,
    StageRecord,
    find_stage_record,
    input_label,
    may_resume,
)
from pacssl.study.runs import Run
from pacssl.utils.storage import Record, digest

# Any other objective may ask for the loss, and so depend on its factor.
_SCALE_INVARIANT_OBJECTIVES = ("bernstein", "classic", "quadratic")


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
    keep_weights: bool | Literal["all"] = False
    """Whether a stored result of other code will do, as `RequiredCode` describes."""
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
    def code(self) -> RequiredCode:
        """The code that a current result was made with."""
        source = fingerprint_stage(self.stage, self.function, self.settings)
        return RequiredCode(source | self.behaviours, self.keep_weights)

    @property
    def keeps_old_result(self) -> bool:
        """Whether it accepts a stored result that other code made."""
        if not (self.keep_weights and self.stored and self.up_to_date):
            return False
        return self.stored.provenance.code != self.code.fingerprints

    @cached_property
    def stored(self) -> StageRecord | None:
        """Its stored record, if there is one."""
        return find_stage_record(self.record)

    @cached_property
    def changes(self) -> list[str]:
        """The reasons why the stored result is stale, in words. Empty if nothing is stored."""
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


def split_loss_factor(settings: Record) -> tuple[float, Record]:
    """Return the constant factor in a training's loss, and its settings with a factor of 1."""
    recipe, loss = settings["recipe"], settings["recipe"]["loss"]
    if loss["name"] != "vicreg":  # no other loss has two free weights
        return 1.0, settings
    for stage in (recipe[name] for name in ("prior", "posterior") if name in recipe):
        is_invariant = stage.get("objective", "classic") in _SCALE_INVARIANT_OBJECTIVES
        if not (is_invariant and stage.get("normalise_loss", True)):
            return 1.0, settings
    ratio = f"{loss['lambda'] / loss['beta']:.10g}"  # the setting `ratio` rounds λ to twelve digits
    unscaled = loss | {"beta": 1, "lambda": ratio}
    return loss["beta"], settings | {"recipe": recipe | {"loss": unscaled}}


def share_trainings(tasks: Iterable[Task]) -> None:
    """Turn each training that is equivalent to another into a copy of that one's result.

    Priors must have the same data, and posteriors must also start from equal weights.
    """
    trainings = [task for task in tasks if task.trains]
    priors = [task for task in trainings if task.stage == "prior"]
    posteriors = [task for task in trainings if task.stage == "posterior"]
    _share(priors, lambda prior: prior.inputs["data"])
    _share(posteriors, _starting_weights)


def _share(trainings: list[Task], start_of: Callable[[Task], Hashable]) -> None:
    classes = defaultdict(list)
    for task in trainings:
        classes[start_of(task), digest(split_loss_factor(task.settings)[1])].append(task)
    for equivalent in (tasks for tasks in classes.values() if len(tasks) > 1):
        original = max(equivalent, key=_progress)  # so that no training is lost
        for task in equivalent:
            if task is not original and not (task.up_to_date and _trained_itself(task)):
                task.original, task.rule = original, f"twin_{task.stage}"


def _trained_itself(task: Task) -> bool:
    return task.stored is not None and not task.stored.provenance.copied_from


def _progress(task: Task) -> tuple[bool, ...]:
    """A key that sorts trainings by how far they have come."""
    unchanged = task.stored is not None and not task.changes
    return task.up_to_date, unchanged, task.checkpoint.exists(), _trained_itself(task)


def _starting_weights(posterior: Task) -> Hashable:
    """A value that is equal for the posteriors whose priors will have equal weights."""
    prior = posterior.inputs["prior"]
    original = prior.original or prior
    for task in (prior, original):
        if task.stored and not task.changes:
            return posterior.inputs["data"], task.stored.content["weights"]
    return original
