"""One planned job, and whether its stored result is still the one that the plan asks for."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path

from pacssl.store.code import stage_code
from pacssl.store.layout import STAGES, checkpoint_of, weights_of
from pacssl.store.records import Stored, find_stored
from pacssl.store.resuming import may_resume
from pacssl.study.runs import Run
from pacssl.utils.storage import Record


@dataclass(eq=False, repr=False)
class Task:
    folder: Path
    """The study's."""
    stage: str
    name: str
    """Of its data set's, prior's or run's folder, or of its table or figure."""
    module: str
    """In `pacssl.stages`."""
    settings: Record
    inputs: dict[str, "Task"]
    lists: dict[str, list["Task"]] = field(default_factory=dict)
    """Further inputs, of which there may be any number."""
    run: Run | None = None
    any_code: bool = False
    """Accept the stored result, whichever code made it."""
    behaviours: dict[str, str] = field(default_factory=dict)
    """Fingerprints of the tensors and the output of the user's code."""
    original: "Task | None" = None
    """The same training with a multiple of the loss, whose result it takes."""

    @property
    def rule(self) -> str:
        if self.original:
            return f"twin_{self.stage}"
        return self.stage if STAGES[self.stage].presents else self.module

    @cached_property
    def path(self) -> str:
        """Of its record, from the study's folder."""
        return STAGES[self.stage].record.format(name=self.name)

    @cached_property
    def record(self) -> Path:
        return self.folder / self.path

    @property
    def files(self) -> list[Path]:
        others = STAGES[self.stage].files
        return [self.record, *(self.folder / file.format(name=self.name) for file in others)]

    @property
    def log(self) -> Path:
        if STAGES[self.stage].presents:
            return self.folder / "logs" / f"{self.record.stem}.log"
        return self.record.with_name(f"{self.stage}.log")

    @property
    def checkpoint(self) -> Path:
        return checkpoint_of(self.record)

    @property
    def trains(self) -> bool:
        """Whether making its result takes a training of its own."""
        return STAGES[self.stage].trains and not self.original and self.module != "encode"

    @property
    def sources(self) -> dict[str, "Task"]:
        """All its inputs, as its record labels them."""
        listed = (task for tasks in self.lists.values() for task in tasks)
        return self.inputs | {f"{t.record.stem}/{t.record.parent.name}": t for t in listed}

    @property
    def originals(self) -> dict[str, "Task"]:
        """What a twin reads besides."""
        if not self.original:
            return {}
        start = self.original.inputs.get("prior")
        return {"original": self.original} | ({"original_prior": start} if start else {})

    def arguments(self) -> dict[str, Path | list[Path]]:
        single = {name: task.record for name, task in (self.inputs | self.originals).items()}
        return single | {name: [t.record for t in tasks] for name, tasks in self.lists.items()}

    def resumes(self, key: str) -> bool:
        """Whether its job would go on from a checkpoint with this key."""
        inputs = {label: task.stored for label, task in self.inputs.items() if task.stored}
        return may_resume(self.stage, self.settings, self.code, inputs, key)

    def has_files(self) -> bool:
        return all(file.exists() for file in self.files)

    @cached_property
    def code(self) -> dict[str, str] | None:
        return None if self.any_code else stage_code(self.module, self.settings) | self.behaviours

    @cached_property
    def stored(self) -> Stored | None:
        return find_stored(self.record)

    @cached_property
    def changes(self) -> list[str]:
        """In words, why the stored result will not do."""
        if not (stored := self.stored):
            return []
        found, sources = stored.changes(self.settings, self.code), self.sources
        inputs = {label: task.stored for label, task in sources.items() if task.stored}
        changed = {*stored.changed_inputs(inputs), *(sources.keys() ^ stored.provenance.inputs)}
        stages = sorted({label.partition("/")[0] for label in changed})
        found += [f"its input {stage} changed" for stage in stages]
        if self.stage != "data":  # decoded images may be deleted to save space
            has_weights = stored.weights_file or STAGES[self.stage].trains
            files = [*self.files, weights_of(self.record)] if has_weights else self.files
            found += [f"{file.name} is missing" for file in files if not file.exists()]
        return found

    @cached_property
    def up_to_date(self) -> bool:
        """Nothing has changed, here or upstream."""
        if not self.stored or self.changes:
            return False
        return all(task.up_to_date for task in self.sources.values())

    def __getstate__(self) -> Record:
        return {key: value for key, value in vars(self).items() if key != "stored"}


def upstream(ends: Iterable[Task], originals: bool = True) -> set[Task]:
    """These tasks, and all that they are made from."""
    found, waiting = set(), list(ends)
    while waiting:
        if (task := waiting.pop()) not in found:
            found.add(task)
            waiting += [*task.inputs.values(), *chain(*task.lists.values())]
            waiting += task.originals.values() if originals else []
    return found
