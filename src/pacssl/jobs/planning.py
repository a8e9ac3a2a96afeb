"""What the Snakefile does before Snakemake builds its DAG: plan the study, and prepare for jobs."""

import atexit
import os
import pickle
import secrets
import shlex
import sys
from pathlib import Path

from pacssl.config.recipe import loss_of
from pacssl.jobs.triggers import CHANGED, update_file_times
from pacssl.models.preprocessing import preprocessing_of
from pacssl.study.study import Study
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record, atomic, digest
from pacssl.utils.text import print_notice

_SCRATCH = Path(CHANGED).parent  # relative, so that it needs no quotes in any working directory
_PICKLED_HERE: set[Path] = set()


def plan_study(config: Record, folder: Path) -> tuple[Study, list[str]]:
    """Return the study whose results are in `folder`, and lines that say what has changed in it.

    On a cluster each job reads the Snakefile again. It then gets the study that the main process
    planned, as a file that an environment variable names, and so need not look at the images.
    """
    variable = f"PACSSL_PLAN_{digest(str(folder.absolute()))}"
    inherited = Path(os.environ.get(variable, ""))
    if inherited.is_file() and inherited not in _PICKLED_HERE:
        return pickle.loads(inherited.read_bytes()), []

    study = Study(config, folder.parents[1])
    _check_custom_losses(study)
    _download_models(study)
    changes = study.changes()
    update_file_times(study)

    file = (_SCRATCH / f"plan-{secrets.token_hex(8)}.pickle").absolute()
    with atomic(file) as scratch:
        scratch.write_bytes(pickle.dumps(study))
    atexit.register(file.unlink, missing_ok=True)
    _PICKLED_HERE.add(file)
    os.environ[variable] = str(file)
    return study, changes


def _check_custom_losses(study: Study) -> None:
    """Raise an error for a user's unsound loss now, and not after its job has waited in a queue."""
    recipes = (run.recipe for run in study.runs if not run.recipe.loss.built_in)
    for recipe in {recipe.loss.model_dump_json(): recipe for recipe in recipes}.values():
        from pacssl.evaluation.terms import check_custom_loss  # it imports PyTorch

        check_custom_loss(loss_of(recipe))


def _download_models(study: Study) -> None:
    """Download the models that jobs will need, since a cluster's nodes may have no network."""
    priors = (task for task in study.tasks.values() if task.stage == "prior")
    encoders = (task.run.recipe.encoder for task in priors if task.run and not task.up_to_date)
    remote = (encoder for encoder in encoders if encoder.published and not encoder.folder)
    for encoder in {encoder.model_dump_json(): encoder for encoder in remote}.values():
        try:
            preprocessing_of(encoder)
        except InputError as error:  # its job may find a kept copy, or have a network after all
            print_notice(f"Warning: {error}")


def make_python_shell_safe() -> None:
    """If Python's path needs quotes, point `sys.executable` at a script that starts this Python.

    Snakemake 9.27 puts `sys.executable` into shell commands unquoted, so a space would break them.
    """
    if (quoted := shlex.quote(sys.executable)) == sys.executable:
        return
    script = _SCRATCH / f"python-{digest(quoted)}"
    with atomic(script) as scratch:
        scratch.write_text(f'#!/bin/sh\nexec {quoted} "$@"\n', errors="surrogateescape")
        scratch.chmod(0o755)
    absolute = str(script.absolute())
    sys.executable = absolute if shlex.quote(absolute) == absolute else str(script)
