"""How the studies of format versions 1 to 3 differ from today's, so that they open and go on.

`upgrade_envelope` migrates each record as it is read. The other functions let a study that an old
version began keep its names, splits, recipe, checkpoints and files.
"""

import glob
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pacssl.config.data_settings import DataSettings
from pacssl.store.fingerprints import fingerprint_custom_module
from pacssl.utils.errors import InputError
from pacssl.utils.plugins import split_import_path
from pacssl.utils.storage import Record, digest, read_json, read_record
from pacssl.utils.text import without_secrets

if TYPE_CHECKING:
    from pacssl.store.records import StageRecord

_FORMER_DATA_DEFAULTS = {"prior_fraction": 0.8, "test_fraction": 0.1, "copies": "group"}
_FITTED_KEYS = ("batch_size", "encoder", "prior", "posterior")
_FORMER_STAMPS = {"table": "tables.json", "figure": "figures.json"}

# The fingerprints of version 1's training code, and the keys that each version's recipes had.
_VERSION_1_CODE = {"prior": "27d466e06c7cf432", "posterior": "0b871d5ad161c638"}
_TRAINING_KEYS = "epochs learning_rate eta optimizer schedule momentum weight_decay"
_VERSION_1_KEYS = {
    "loss": "name beta lambda tau variant",
    "augment": "crop min_crop_area flip_probability jitter_probability brightness contrast "
    "saturation hue grayscale_probability",
    "encoder": "name arguments dim head precision",
    "prior": f"{_TRAINING_KEYS} kind sigma",
    "posterior": f"{_TRAINING_KEYS} objective",
}
_VERSION_2_KEYS = {
    "encoder": "name arguments dim head precision frozen weights weights_prefix random_weights "
    "preprocessing",
    "prior": f"{_TRAINING_KEYS} kind sigma views",
    "posterior": f"{_TRAINING_KEYS} objective",
}


def upgrade_envelope(envelope: Record) -> Record:
    """Return a record's `format_version`, `provenance` and checksums in today's form.

    Version 2 could store a Hub token. The fingerprints of versions 1 to 3 were computed in other
    ways, so they get one label that nothing is compared with.
    """
    version, provenance = envelope["format_version"], envelope.get("provenance")
    if version > 3 or not isinstance(provenance, dict):
        return envelope
    if version < 3:
        provenance = without_secrets(provenance)
    code = {f"version {version}": digest(provenance.get("code"))}
    return envelope | {"provenance": provenance | {"code": code}}


def upgrade_data_settings(settings: Record, format_version: int = 1) -> Record:
    """Return data settings that cut the splits of a stored run and accept all that it accepted."""
    if format_version <= 3:
        kept = [*settings.get("keep_labels", ()), "-1"]
        settings = settings | {"use_unlabelled": False, "keep_labels": kept}
    if format_version > 2:
        return settings
    copies = settings.get("copies") or "group"
    return settings | {"shuffled": True, "independent": True, "copies": copies}


def drop_former_defaults(settings: Record, grouped: bool) -> Record:
    """Return data settings without the values that once were defaults, so that no name changes."""
    defaults = _FORMER_DATA_DEFAULTS | ({"prior_fraction": None} if grouped else {})
    kept = [label for label in settings.get("keep_labels", ()) if label != "-1"]
    settings = settings | {"keep_labels": kept or None}
    return {key: value for key, value in settings.items() if value != defaults.get(key)}


def read_listed_data_settings(run: Path) -> Record:
    """Read a run's data settings from study.json, since version 1 has no copy of its manifest."""
    path = run.parent.parent / "study.json"
    listed = read_record(path, "study")["settings"]["datasets"]
    # A run's name starts with that of its data set.
    if not (matches := [data for data in listed if run.name.startswith(data["name"])]):
        raise InputError(f"{path} no longer lists the run's images.")
    longest = max(matches, key=lambda data: len(data["name"]))
    return {key: value for key, value in longest.items() if key in DataSettings.model_fields}


def has_shuffled_splits(study: Path, dataset: str) -> bool:
    """Return whether a study began when splits were cut after a shuffle, and not by a hash."""
    name = glob.escape(dataset)
    patterns = {f"priors/{name}-*/prior.json": "prior", f"*/{name}-??????/dataset.json": "dataset"}
    return any(any(_read_old_settings(study, pattern, kind)) for pattern, kind in patterns.items())


def restore_fitted_recipe(fitted: Record, source: Record, study: Path) -> Record:
    """Return the config of `pacssl run --data` with the settings that an old study trained with.

    `fitted` is the config that today's code fits to the images at `source`. Versions 1 and 2 fitted
    another, so today's would name runs that `study` lacks, and would train them.
    """
    encoders = fitted["encoder"] if isinstance(fitted["encoder"], list) else [{"name": None}]
    if len(encoders) > 1 or encoders[0].get("frozen"):
        return fitted
    recipes = (
        settings["recipe"]
        for kind, folders in (("posterior", "runs/*"), ("prior", "priors/*"))
        for settings in _read_old_settings(study, f"{folders}/**/{kind}*.json", kind)
    )
    data = next(_read_old_settings(study, "*/*/dataset.json", "dataset"), None)
    for recipe in recipes:
        encoder = recipe["encoder"]
        if data and not encoder.get("frozen") and encoders[0]["name"] in (None, encoder["name"]):
            restored = {key: value for key, value in recipe.items() if key in _FITTED_KEYS}
            return fitted | restored | {"datasets": [data["data"] | source]}
    return fitted


def _read_old_settings(study: Path, pattern: str, kind: str) -> Iterator[Record]:
    """The settings of records that version 1 or 2 wrote or cut the splits of, the newest first."""
    for path in sorted(study.glob(pattern), key=lambda path: -path.stat().st_mtime):
        with suppress(InputError):
            record = upgrade_envelope(read_json(path, kind))
            settings = record["provenance"]["settings"]
            if record["format_version"] < 3 or settings.get("data", {}).get("shuffled"):
                yield settings


def old_version_wrote(study: Path, stage: str) -> bool:
    """Return whether version 1 or 2, which listed no files, wrote this stage's files in a study."""
    if stage in _FORMER_STAMPS:
        return (study / ".stamps" / _FORMER_STAMPS[stage]).exists()
    with suppress(InputError):
        return stage == "results" and read_json(study / "study.json", "study")["format_version"] < 3
    return False


def former_checkpoint_keys(
    stage: str, settings: Record, inputs: Mapping[str, "StageRecord"]
) -> list[str]:
    """Return the keys that versions 1 and 2 gave to the checkpoint of this training.

    The settings that a version lacked are left out. They have their defaults, or the checkpoint
    would lie in a folder of another name.
    """
    recipe = settings["recipe"]
    first: Record = {"recipe": _select_keys(recipe, _VERSION_1_KEYS)}
    if "/" not in (name := recipe["encoder"]["name"]) and (module := split_import_path(name)[0]):
        first["encoder_code"] = fingerprint_custom_module(module, beyond_its_folder=False)
    stamps = {label: record.provenance.stamp for label, record in inputs.items()}
    checksums = {label: record.checksum for label, record in inputs.items()}
    first_key = digest([digest([first, _VERSION_1_CODE[stage], stamps]), checksums])

    second = {key: value for key, value in settings.items() if value}
    second["recipe"] = _select_keys(recipe, _VERSION_2_KEYS)
    checksums = {label: record.checksums(stage)[0] for label, record in inputs.items()}
    return [first_key, digest([second, checksums])]


def _select_keys(recipe: Record, keys: dict[str, str]) -> Record:
    return recipe | {
        block: {key: recipe[block].get(key) for key in names.split()}
        for block, names in keys.items()
        if block in recipe
    }
