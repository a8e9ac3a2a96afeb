"""The stage that copies an equivalent run's prior or posterior, in place of training it again."""

from pacssl.stages.running import StageContext
from pacssl.store.contents import Fitted
from pacssl.store.kept import link_or_copy
from pacssl.store.layout import weights_of
from pacssl.store.live_curve import EventFile
from pacssl.store.records import StageRecord, fill_in_defaults
from pacssl.study.tasks import split_loss_factor
from pacssl.training.curves import scale_curve
from pacssl.utils.errors import InputError, unreadable_file_error
from pacssl.utils.storage import Record, file_digest


def copy_training(
    out: StageContext,
    data: StageRecord,
    original: StageRecord,
    recipe: Record,
    prior: StageRecord | None = None,
    original_prior: StageRecord | None = None,
    weights_checksum: str = "",
) -> Fitted:
    """Take the weights of the training `original`, whose loss is a multiple of this run's.

    For a posterior, `prior` is this run's prior and `original_prior` that of the equivalent run.
    `recipe` and `weights_checksum` are the settings that the training would have taken.
    """
    factor, settings = split_loss_factor(fill_in_defaults(out.provenance.settings))
    original_factor, original_settings = split_loss_factor(
        fill_in_defaults(original.provenance.settings)
    )
    # A training on other images, or from other weights, could void the certificates.
    equivalent = settings == original_settings and not original.changed_inputs({"data": data})
    equivalent &= not out.required_code.differences(original.provenance.code)
    if prior and original_prior:
        equivalent &= not original.changed_inputs({"prior": original_prior})
        equivalent &= original_prior.content_as(Fitted).weights == prior.content_as(Fitted).weights
    if not equivalent:
        raise InputError(
            f"{original.path} is no longer the result of this training with a multiple of the "
            "loss. Run the whole workflow again."
        )
    weights = weights_of(original.path)
    if original.weights_file and file_digest(weights) != original.weights_file:
        raise unreadable_file_error(weights, "its checksum does not match")
    link_or_copy(weights, out.weights)
    fitted = original.content_as(Fitted)
    curve = scale_curve(fitted.curve, factor / original_factor)
    EventFile(out.record).show(curve)
    return fitted.model_copy(update={"curve": curve})
