"""Take the prior or the posterior of a run whose loss is a multiple of this one's."""

from pacssl.stages.running import Output
from pacssl.store.contents import Fitted
from pacssl.store.kept import place
from pacssl.store.layout import weights_of
from pacssl.store.records import Stored, normalised
from pacssl.study.twins import factored
from pacssl.training.curves import scaled
from pacssl.utils.errors import InputError, unreadable_file_error
from pacssl.utils.storage import Record, file_digest


def copy_training(
    out: Output,
    data: Stored,
    original: Stored,
    recipe: Record,
    prior: Stored | None = None,
    original_prior: Stored | None = None,
    weights_checksum: str = "",
) -> Fitted:
    factor, own = factored(normalised(out.provenance.settings))
    other_factor, other = factored(normalised(original.provenance.settings))
    # A training on other images, or from other weights, could void the certificates.
    same = own == other and not original.changed_inputs({"data": data})
    if prior and original_prior:
        same &= not original.changed_inputs({"prior": original_prior})
        same &= original_prior.typed(Fitted).weights == prior.typed(Fitted).weights
    if not (same and (out.options.keep_weights or original.provenance.code == out.provenance.code)):
        raise InputError(
            f"{original.path} is no longer the result of this training with a multiple of the "
            "loss. Run the whole workflow again."
        )
    weights = weights_of(original.path)
    if original.weights_file and file_digest(weights) != original.weights_file:
        raise unreadable_file_error(weights, "its checksum does not match")
    place(weights, out.weights)
    fitted = original.typed(Fitted)
    return fitted.model_copy(update={"curve": scaled(fitted.curve, factor / other_factor)})
