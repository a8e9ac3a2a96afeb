"""The options with which `pacssl run` and `pacssl init` fit a config to a user's images."""

import argparse
from pathlib import Path

from pacssl.cli.options import (
    ENCODER_HELP,
    ENCODER_OPTIONS,
    add_encoder_options,
    add_guarantee_options,
    add_reading_options,
    encoder_keys,
)
from pacssl.errors import InputError
from pacssl.storage import Record


def add_fitting_options(parser: argparse.ArgumentParser) -> None:
    add_reading_options(parser)
    add = add_encoder_options(parser).add_argument
    add("--encoder", metavar="NAME", action="append", help=f"{ENCODER_HELP}; may be repeated")
    add("--adapt", action="store_true", help="train it on, by the self-supervised loss")
    add_guarantee_options(parser)


def guarantees(arguments: argparse.Namespace) -> Record:
    """The keys of `certificate` that the options give."""
    given = {key: getattr(arguments, key) for key in ("max_error", "coverage")}
    return {key: value for key, value in given.items() if value is not None}


def fitted_config(source: Record, arguments: argparse.Namespace, out: Path, given: Record) -> str:
    from pacssl.study.starter import named_source, starter_config

    if not arguments.encoder and any(
        getattr(arguments, key) for key in (*ENCODER_OPTIONS, "adapt")
    ):
        raise InputError("The options of a pretrained encoder need --encoder.")
    frozen = {"frozen": not arguments.adapt}
    encoders = [encoder_keys(name, arguments) | frozen for name in arguments.encoder or ()]
    source = named_source(source) | (_stored_for(source, encoders) if encoders else {})
    lines = (f"  {key}: {value}\n" for key, value in guarantees(arguments).items())
    scratch = _from_scratch(out / "results" / str(given.get("study", source["name"])), given)
    return starter_config(source, out / "downloads", encoders, scratch) + "".join(lines)


def _from_scratch(study: Path, given: Record) -> str:
    """`compact`, unless the study began with `small`, or the keys were meant for that."""
    from pacssl.study.records import read_stored

    own = given.get("encoder", {})
    if named := own.get("name") if isinstance(own, dict) else own:
        return "compact" if named == "compact" else "small"
    priors = [read_stored(path, "prior") for path in study.glob("priors/*/prior.json")]
    began = {prior.provenance.settings["recipe"]["encoder"]["name"] for prior in priors}
    first_version = any(study.glob("data/*/dataset.json")) and not any(
        study.glob("data/*/groups.npy")
    )
    earlier = first_version or "small" in began or "arguments" in own
    return "small" if earlier and "compact" not in began else "compact"


def _stored_for(source: Record, encoders: list[Record]) -> Record:
    """How the images must be stored for the model that takes the largest. This downloads them."""
    from pacssl.frozen import stored_like
    from pacssl.models.resolver import seeded_backbone
    from pacssl.schema import validated
    from pacssl.settings.architecture import EncoderSettings
    from pacssl.settings.data import DataSettings

    if "path" not in source:
        raise InputError("--encoder needs --data.")
    settings = [validated(EncoderSettings, keys, "--encoder: ") for keys in encoders]
    steps = [seeded_backbone(encoder, 0).preprocessing for encoder in settings]
    largest = max(steps, key=lambda own: own.resized_side or 0)
    stored = stored_like(validated(DataSettings, source | {"name": "data"}, "--"), largest)
    return stored.model_dump(include={"size", "channels", "interpolation"})
