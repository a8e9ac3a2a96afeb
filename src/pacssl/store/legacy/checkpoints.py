"""The keys that format versions 1 and 2 gave to a training's checkpoint."""

from collections.abc import Mapping

from pacssl.store.code import module_fingerprint
from pacssl.store.records import Stored
from pacssl.utils.plugins import split_import_path
from pacssl.utils.storage import Record, digest

_FIRST_CODE = {"prior": "27d466e06c7cf432", "posterior": "0b871d5ad161c638"}
_FIT = "epochs learning_rate eta optimizer schedule momentum weight_decay"
_FIRST_KEYS = {
    "loss": "name beta lambda tau variant",
    "augment": "crop min_crop_area flip_probability jitter_probability brightness contrast "
    "saturation hue grayscale_probability",
    "encoder": "name arguments dim head precision",
    "prior": f"{_FIT} kind sigma",
    "posterior": f"{_FIT} objective",
}
_SECOND_KEYS = {
    "encoder": "name arguments dim head precision frozen weights weights_prefix random_weights "
    "preprocessing",
    "prior": f"{_FIT} kind sigma views",
    "posterior": f"{_FIT} objective",
}


def former_keys(stage: str, settings: Record, inputs: Mapping[str, Stored]) -> list[str]:
    """The folder's name vouches that the settings which a version lacked have their defaults."""
    recipe = settings["recipe"]
    second = {key: value for key, value in settings.items() if value}
    second |= {"recipe": _with_keys(recipe, _SECOND_KEYS)}
    first: Record = {"recipe": _with_keys(recipe, _FIRST_KEYS)}
    if "/" not in (name := recipe["encoder"]["name"]) and (module := split_import_path(name)[0]):
        first["encoder_code"] = module_fingerprint(module, beyond_its_folder=False)
    stamps = {label: stored.provenance.stamp for label, stored in inputs.items()}
    checksums = {label: stored.checksum for label, stored in inputs.items()}
    return [
        digest([digest([first, _FIRST_CODE[stage], stamps]), checksums]),
        digest([second, {label: stored.checksums(stage)[0] for label, stored in inputs.items()}]),
    ]


def _with_keys(recipe: Record, keys: dict[str, str]) -> Record:
    known = (block for block in keys if block in recipe)
    return recipe | {b: {key: recipe[b].get(key) for key in keys[b].split()} for b in known}
