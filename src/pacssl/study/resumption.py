"""Which checkpoints a job may go on from. One of other data could void its certificate."""

from pacssl.plugins import split_import_path
from pacssl.storage import Record, digest
from pacssl.study.job import Job

# What format version 1 put into a checkpoint's key.
_FIRST_CODE = {"prior": "27d466e06c7cf432", "posterior": "0b871d5ad161c638"}
_FIRST_FIT = "epochs learning_rate eta optimizer schedule momentum weight_decay"
_FIRST_KEYS = {
    "loss": "name beta lambda tau variant",
    "augment": "crop min_crop_area flip_probability jitter_probability brightness contrast "
    "saturation hue grayscale_probability",
    "encoder": "name arguments dim head precision",
    "prior": f"{_FIRST_FIT} kind sigma",
    "posterior": f"{_FIRST_FIT} objective",
}


def checkpoint_key(job: Job) -> str:
    return f"{digest([job.given, job.provenance.inputs])}-{digest(job.provenance.code)}"


def may_resume(job: Job, key: str) -> bool:
    own = checkpoint_key(job)
    if not job.any_code:
        return key == own
    return key.partition("-")[0] == own.partition("-")[0] or key == _first_key(job)


def _first_key(job: Job) -> str:
    """The folder's name vouches that the settings which version 1 lacked have their defaults."""
    recipe: Record = {
        block: {key: value.get(key) for key in _FIRST_KEYS[block].split()}
        if block in _FIRST_KEYS
        else value
        for block, value in job.given["recipe"].items()
    }
    settings, encoder = {"recipe": recipe}, job.settings.recipe.encoder
    own = (
        {}
        if encoder.built_in
        else {"encoder_code": job.provenance.code.get(split_import_path(encoder.name)[0])}
    )
    stamps = {label: stored.provenance.stamp for label, stored in job.inputs.items()}
    stamp = digest([settings | own, _FIRST_CODE[job.stage], stamps])
    return digest([stamp, {label: stored.checksum for label, stored in job.inputs.items()}])
