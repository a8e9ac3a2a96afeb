"""Take the prior or the posterior of a run whose loss is a multiple of this one's."""

from pacssl.curves import scaled
from pacssl.errors import InputError
from pacssl.storage import file_digest, unreadable
from pacssl.study.archive import place, weights_of
from pacssl.study.job import Job
from pacssl.study.records import Fitted, normalised
from pacssl.study.twins import factored


def run(job: Job) -> Fitted:
    original = job.originals[job.stage]
    (factor, own), (other_factor, other) = (
        factored(normalised(settings)) for settings in (job.given, original.provenance.settings)
    )
    same_code = job.any_code or original.provenance.code == job.provenance.code
    if not (own == other and same_code and _had_equal_inputs(job)):
        raise InputError(
            f"{original.path} is no longer the result of this training with a multiple of the "
            "loss. Run the whole workflow again."
        )
    weights = weights_of(original.path)
    if original.weights_file and file_digest(weights) != original.weights_file:
        raise unreadable(weights, "its checksum does not match")
    place(weights, job.archive.new_weights)
    fitted = original.typed(Fitted)
    return fitted.model_copy(update={"curve": scaled(fitted.curve, factor / other_factor)})


def _had_equal_inputs(job: Job) -> bool:
    """A prior of other images could void the certificates."""
    if any(job.originals[job.stage].outdated_inputs(job.stage, job.inputs | job.originals)):
        return False
    return job.stage == "prior" or (
        job.originals["prior"].typed(Fitted).weights == job.read("prior", Fitted).weights
    )
