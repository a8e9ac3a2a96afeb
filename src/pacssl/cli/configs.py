"""Assemble a study's config from a command line: a file, a starter fitted to images, and flags."""

import argparse
from contextlib import suppress
from pathlib import Path

from pacssl.cli.options import (
    ENCODER_HELP,
    ENCODER_OPTIONS,
    READING_OPTIONS,
    add_encoder_options,
    add_guarantee_options,
    add_reading_options,
    certificate_keys,
    dataset_keys,
    encoder_keys,
    given_keys,
    with_absolute_paths,
)
from pacssl.config.grid import merge_over_starter, merge_settings
from pacssl.config.loading import parse_config, read_config
from pacssl.models.encoder_settings import EncoderSettings, Preprocessing
from pacssl.store.fingerprints import HOME
from pacssl.utils.errors import InputError
from pacssl.utils.schema import validate_as
from pacssl.utils.storage import Record, digest, read_record, write_record

_DEMO = HOME / "config" / "config.yaml"


def add_starter_options(parser: argparse.ArgumentParser) -> None:
    """Add the flags with which `pacssl run` and `pacssl init` fit a config to a user's images."""
    add_reading_options(parser)
    add = add_encoder_options(parser).add_argument
    add("--encoder", metavar="NAME", action="append", help=f"{ENCODER_HELP}; may be repeated")
    add(
        "--adapt",
        action="store_true",
        help="train the encoder further with the self-supervised loss, instead of freezing it",
    )
    add_guarantee_options(parser)


def fit_starter_config(dataset: Record, arguments: argparse.Namespace, out: Path) -> str:
    """Return the YAML text of a starter config for a data set, with the flags' settings in it."""
    from pacssl.study.starter import dataset_for_encoder, name_dataset, starter_config

    if not arguments.encoder and (given_keys(ENCODER_OPTIONS, arguments) or arguments.adapt):
        raise InputError("The options of a pretrained encoder need --encoder.")
    if arguments.encoder and "path" not in dataset:
        raise InputError("--encoder needs --data.")
    dataset, downloads = name_dataset(dataset), out / "downloads"
    frozen = {"frozen": not arguments.adapt}
    encoders = [encoder_keys(name, arguments) | frozen for name in arguments.encoder or ()]
    datasets = [dataset_for_encoder(dataset, find_preprocessing(e, downloads)) for e in encoders]
    return starter_config(datasets or [dataset], encoders, certificate_keys(arguments), downloads)


def find_preprocessing(keys: Record, downloads: Path) -> Preprocessing:
    """Return how the encoder with these keys takes its images.

    For a published model the result is cached in `downloads`, since it may take building the model.
    """
    from pacssl.models.preprocessing import preprocessing_of

    encoder = validate_as(EncoderSettings, keys, "--encoder: ")
    if not encoder.published or Path(encoder.name).is_dir():
        return preprocessing_of(encoder)
    cache = downloads / ".inputs" / f"{digest(encoder.model_dump(mode='json'))}.json"
    with suppress(InputError):
        return validate_as(Preprocessing, read_record(cache, "inputs")["steps"])
    preprocessing = preprocessing_of(encoder)
    write_record(cache, "inputs", {"steps": preprocessing.model_dump(mode="json")})
    return preprocessing


def assemble_config(arguments: argparse.Namespace) -> Record:
    """Return the config that the arguments of `pacssl run` ask for, with absolute paths."""
    out = arguments.out.absolute()
    given = read_config(find_config(arguments.config)) if arguments.config else {}
    if arguments.data:
        config = _config_for_images(given, arguments, out)
    elif given_keys(READING_OPTIONS, arguments) or arguments.encoder:
        raise InputError(
            "The options for images and encoders need --data. A config has keys for them."
        )
    elif "datasets" in given:
        config = given
    else:  # a config without data sets adjusts the demo, as it does in the Snakefile
        config = merge_settings(read_config(_DEMO), given)
    if certificate := certificate_keys(arguments):
        config = merge_settings(config, {"certificate": certificate})
    if arguments.only:
        config["only"] = [name for names in arguments.only for name in names.split(",")]
    if isinstance(config.get("downloads"), str):
        config["downloads"] = str(Path(config["downloads"]).expanduser().absolute())
    config = with_absolute_paths(config)
    # The workflow validates the config later, so its values may still have any type.
    for dataset in config["datasets"] if isinstance(config["datasets"], list) else ():
        if isinstance(dataset, dict) and isinstance(dataset.get("path"), str):
            _check_results_apart(dataset["path"], out)
    return config


def find_config(name: str) -> Path:
    """Return the file of this name if there is one, and otherwise the shipped config of it."""
    shipped = [_DEMO.parent / folder / f"{name}.yaml" for folder in ("", "published")]
    candidates = [Path(name), _DEMO] if name == "demo" else [Path(name), *shipped]
    return next((path for path in candidates if path.is_file()), Path(name))


def _config_for_images(given: Record, arguments: argparse.Namespace, out: Path) -> Record:
    """Combine the starter config for `--data` with the config file that was `given`, if any."""
    from pacssl.store.migration import restore_fitted_recipe

    dataset = with_absolute_paths(dataset_keys(arguments.data, arguments))
    _check_results_apart(dataset["path"], out)
    starter = parse_config(fit_starter_config(dataset, arguments, out), "the fitted config")
    if given.get("keep_weights") or "keep_weights=true" in map(str.lower, arguments.snakemake):
        # An earlier release fitted other settings to the same images, and stored its runs by them.
        study = out / "results" / str(given.get("study", starter["study"]))
        starter = restore_fitted_recipe(starter, dataset, study)
    if "datasets" not in given:
        return merge_over_starter(starter, given)
    replaced = ["datasets", "encoder"] if arguments.encoder else ["datasets"]
    return {"study": starter["study"]} | given | {key: starter[key] for key in replaced}


def _check_results_apart(data: str, out: Path) -> None:
    results, images = (out / "results").resolve(), Path(data).resolve()
    if results.is_relative_to(images) or images.parent == results:
        raise InputError(
            f"The results in {results} would mix with the images in {data}. Give --out a folder "
            "outside them."
        )
