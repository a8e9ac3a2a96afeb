"""Plan a study, and put what the plan knows into the terms that Snakemake decides by: file times.

A record says whether it is current, and a copy or a reinstall does not change that. Snakemake
reruns a job whose output is older than an input. So every rule has the input `CHANGED`, which is
new for a job that is not current, and `ancient` for the others.
"""

import atexit
import os
import pickle
import secrets
import time
from contextlib import suppress
from pathlib import Path

from pacssl.jobs.fetching import fetch_models
from pacssl.losses.registry import loss_of
from pacssl.store.code import script_of
from pacssl.study.plan import Plan
from pacssl.study.task import Task
from pacssl.utils.storage import Record, atomic, digest, write_text

CHANGED = ".snakemake/pacssl/settings-or-code-changed"
_TICK = 10_000_000  # nanoseconds
_HANDED_DOWN: set[Path] = set()


def planned(config: Record, folder: Path) -> tuple[Plan, list[str]]:
    """The plan of the study in `folder`, and what has changed.

    A cluster's jobs read the Snakefile again. They inherit the plan, and so look at no images.
    """
    variable = f"PACSSL_PLAN_{digest(str(folder.absolute()))}"
    inherited = Path(os.environ.get(variable, ""))
    if inherited.is_file() and inherited not in _HANDED_DOWN:
        return pickle.loads(inherited.read_bytes()), []
    plan = Plan(config, folder.parents[1])
    _try_own_losses(plan)
    fetch_models(plan)
    changes = plan.changes()
    _date(plan)
    file = Path(CHANGED).with_name(f"plan-{secrets.token_hex(8)}.pickle").absolute()
    with atomic(file) as scratch:
        scratch.write_bytes(pickle.dumps(plan))
    atexit.register(file.unlink, missing_ok=True)
    _HANDED_DOWN.add(file)
    os.environ[variable] = str(file)
    return plan, changes


def _try_own_losses(plan: Plan) -> None:
    """So that a faulty one is refused before any job waits in a queue. This takes PyTorch."""
    own = (run.recipe for run in plan.runs if not run.recipe.loss.built_in)
    for recipe in {recipe.loss.model_dump_json(): recipe for recipe in own}.values():
        from pacssl.evaluation.own_loss import refuse_unsound

        refuse_unsound(loss_of(recipe))


def _date(plan: Plan) -> None:
    """Date each current result after its inputs and its script, which a copy may not be."""
    tasks, now = plan.in_order(plan.tasks.values()), time.time_ns()
    newest: dict[Task, int] = {}
    for task in tasks:
        if not task.stored:
            continue
        times = {file: file.stat().st_mtime_ns for file in task.files if file.is_file()}
        if task.up_to_date:
            before = (newest.get(t, 0) for t in (*task.sources.values(), *task.originals.values()))
            script = script_of(task.rule if task.original else task.module).stat().st_mtime_ns
            earliest = max([script + _TICK, *before])
            moved = {file: earliest for file, modified in times.items() if modified < earliest}
        else:  # a clock elsewhere may have been ahead
            moved = {file: now - _TICK for file, modified in times.items() if modified > now}
        for file, modified in moved.items():
            with suppress(OSError):  # a study that may only be read
                os.utime(file, ns=(modified, modified))
        newest[task] = max((times | moved).values(), default=0)
    if not (all(task.up_to_date for task in tasks) and Path(CHANGED).exists()):
        write_text(Path(CHANGED), str(now))
