"""The stage that computes a user's own bounds for a run.

It comes after the stage `certificate`, so that a user's formula cannot change or lose a
certificate, and editing one is no new attempt.
"""

import logging
import math

from pacssl.bounds.own import compute_own_bound
from pacssl.config.recipe import Recipe
from pacssl.losses.registry import build_loss
from pacssl.stages.running import StageContext
from pacssl.store.contents import Assessment, MeasurementRecord, OwnBounds
from pacssl.store.records import StageRecord
from pacssl.utils.errors import InputError
from pacssl.utils.plugins import split_import_path

log = logging.getLogger(__name__)


def compute_own_bounds(
    out: StageContext,
    measure: StageRecord,
    certificate: StageRecord,
    recipe: Recipe,
    bounds: list[str],
    delta: float,
) -> OwnBounds:
    """Compute each of the `bounds` from the numbers that the papers' bounds are computed from.

    A bound that fails gets a warning in place of a value, so that the study's other jobs go on.
    """
    posterior = measure.content_as(MeasurementRecord).measurement
    if not posterior or "published.mcdiarmid" not in certificate.content_as(Assessment).quantities:
        warning = (
            "Your own bounds are left out, like the papers'. They need a whole batch in the "
            "certificate split, and cannot count mistakes that were removed or relabelled."
        )
        return OwnBounds(quantities={}, warnings=[warning])

    loss = build_loss(recipe.loss, posterior.dim, posterior.batch_size, posterior.pivot)
    if posterior.custom_loss:  # so that its `sensitivity` is that of the papers' bounds
        loss = loss.with_single_terms(posterior.custom_loss.single_terms)
    empirical = posterior.terms["batch_loss"].estimate
    quantities, warnings = {}, []
    for path in bounds:
        name = f"own.{split_import_path(path)[1]}"
        try:
            value = compute_own_bound(path, empirical, posterior.kl, posterior.n, delta, loss)
            if math.isinf(value):
                raise InputError(f"The bound {path} is infinite.")
            quantities[name] = value
        except InputError as error:
            warnings.append(f"The run {out.record.parent.name} has no {name}. {error}")
            log.exception("%s", warnings[-1])
    return OwnBounds(quantities=quantities, warnings=warnings)
