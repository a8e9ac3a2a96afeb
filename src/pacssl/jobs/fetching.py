"""Download pretrained models while a study is planned: a cluster's nodes may have no network."""

import sys

from pacssl.models.inputs import preprocessing_of
from pacssl.study.plan import Plan
from pacssl.utils.errors import InputError


def fetch_models(plan: Plan) -> None:
    """Fill the libraries' caches with each published model that a job has yet to store."""
    priors = (task for task in plan.tasks.values() if task.stage == "prior")
    encoders = [task.run.recipe.encoder for task in priors if task.run and not task.up_to_date]
    remote = {e.model_dump_json(): e for e in encoders if e.published and not e.folder}
    for encoder in remote.values():
        try:
            preprocessing_of(encoder)
        except InputError as error:  # its job may find a kept copy, or have a network after all
            print(f"Warning: {error}", file=sys.stderr)
