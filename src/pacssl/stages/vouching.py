"""Refuse a user's encoder, loss or augmentation that may have been tuned on the images."""

import sys
from contextlib import redirect_stdout, suppress

from pacssl.config.recipe import PriorRecipe
from pacssl.data.store import Manifest
from pacssl.stages.own_weights import refuse_unvouched
from pacssl.store.fingerprints import custom_parts
from pacssl.store.sketches import sketch_part, watch_part
from pacssl.utils.errors import InputError


def refuse_unvouched_parts(recipe: PriorRecipe, manifest: Manifest) -> None:
    """A loss or an augmentation that holds a tuned teacher passes the images on to the prior."""
    refuse_unvouched(recipe.encoder, manifest)
    if manifest.population.unseen or manifest.population.given_test:
        return
    for part, name in custom_parts(recipe.model_dump(exclude={"encoder"})).items():
        # Other checks name the cause if it fails. The standard output may be JSON.
        with suppress(Exception), redirect_stdout(sys.stderr):
            sketch_part(part, recipe, manifest.shape)
        with watch_part(part, recipe) as files:
            if files:
                raise InputError(
                    f"{name} reads {files[0]}, which may have been made from these images. If it "
                    "was not, set `unseen: true`."
                )
