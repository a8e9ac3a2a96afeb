"""`pacssl certify`: hold-out certificates for a frozen encoder or its stored embeddings."""

from __future__ import annotations

import argparse
import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pacssl.cli.options import add_reading_options, data_source
from pacssl.errors import InputError

if TYPE_CHECKING:
    from pacssl.frozen.holdout import Holdout, Sample

_FOR_IMAGES = (
    *("weights", "random_weights", "arguments", "mean", "std", "no_crop"),
    *("labels", "size", "channels", "skip_unreadable"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The certificates hold only if the encoder has never seen these images."
    add = parser.add_argument
    add("path", help="images; or, without --encoder, an .npz of embeddings a, b [, clean, labels]")
    add("--out", metavar="DIR", type=Path, default="certificates", help="default: %(default)s")
    add("--limit", metavar="N", type=int, help="certify on at most N images, and fit on as many")
    add("--seed", type=int, default=0, help="of the split and the views (default: 0)")
    add_reading_options(parser)

    encoder = parser.add_argument_group("encoder")
    add, source = encoder.add_argument, encoder.add_mutually_exclusive_group().add_argument
    add("--encoder", metavar="NAME", help="timm/NAME, torchvision/NAME or module:Class")
    source("--weights", metavar="FILE", type=Path, help="a state dict, in place of a download")
    source("--random-weights", action="store_true", help="certify it untrained, as a baseline")
    add("--arguments", metavar="JSON", type=json.loads, help="keyword arguments to build it with")
    add("--mean", type=float, nargs="+", help="of pixels in [0, 1] (default: the model's, or 0)")
    add("--std", type=float, nargs="+", help="of pixels in [0, 1] (default: the model's, or 1)")
    add("--device", choices=("auto", "cpu", "cuda"), default="auto")

    add = parser.add_argument_group("claims").add_argument
    add("--loss", default="vicreg", help="vicreg (default), bt, scl or simclr")
    add("--beta", type=float, help="weight of the invariance term")
    add("--lambda", type=float, help="weight of the contrastive term")
    add("--tau", type=float, help="SimCLR's temperature")
    add("--variant", choices=("simplified", "original"), help="SimCLR's negatives")
    add("--batch-size", metavar="M", type=int, default=250, help="in SimCLR's loss (default: 250)")
    add("--no-crop", action="store_true", help="draw views without cropping")
    add("--delta", type=float, default=0.04, help="chance that a claim fails (default: 0.04)")
    add("--candidates", metavar="K", type=int, default=1, help="encoders that you choose among")


def run(arguments: argparse.Namespace) -> int:
    from pacssl.frozen.settings import HoldoutSettings
    from pacssl.schema import validated

    given, out = vars(arguments), arguments.out
    loss = {"name": arguments.loss} | {k: given[k] for k in ("beta", "lambda", "tau", "variant")}
    settings = validated(
        HoldoutSettings, {key: given[key] for key in HoldoutSettings.model_fields} | {"loss": loss}
    )
    if arguments.limit is not None and arguments.limit < 4:
        raise InputError("--limit must be at least 4.")
    if any(out.glob("certified.*.json")):
        raise InputError(f"{out} holds a trained run's certificates. Give --out another folder.")
    out.mkdir(parents=True, exist_ok=True)

    from pacssl.frozen.holdout import certify_sample

    with tempfile.TemporaryDirectory(prefix="pacssl-") as scratch:
        sample = _images(arguments, Path(scratch)) if arguments.encoder else _stored(arguments)
        holdout = certify_sample(sample, settings)
    _save(holdout, out)
    print(_in_words(sample, holdout, out))
    return 0


def _stored(arguments: argparse.Namespace) -> Sample:
    from pacssl.frozen.embeddings import stored_sample

    if unused := [key for key in _FOR_IMAGES if getattr(arguments, key)]:
        raise InputError(f"--{unused[0].replace('_', '-')} is for images, and needs an --encoder.")
    return stored_sample(Path(arguments.path), arguments.seed, arguments.limit)


def _images(arguments: argparse.Namespace, scratch: Path) -> Sample:
    from pacssl.frozen.images import image_sample, read_images
    from pacssl.frozen.pretrained import open_encoder
    from pacssl.runtime.device import pick_device
    from pacssl.schema import validated
    from pacssl.settings.augment import AugmentSettings
    from pacssl.settings.data import DataSettings

    cut = {"name": "data", "limit": arguments.limit, "split_seed": arguments.seed}
    data = validated(DataSettings, cut | data_source(arguments.path, arguments), "--")
    if not isinstance(keywords := arguments.arguments or {}, dict):
        raise InputError("""--arguments must be a JSON object, such as '{"width": 32}'.""")
    device, seed, random = pick_device(arguments.device), arguments.seed, arguments.random_weights
    encoder = open_encoder(arguments.encoder, keywords, arguments.weights, random, seed)
    inputs = {key: getattr(arguments, key) for key in ("size", "channels", "mean", "std")}
    encoder = replace(encoder, **{key: value for key, value in inputs.items() if value})
    if random:
        encoder = replace(encoder, name=f"{encoder.name} with random weights")
    dataset = read_images(data, encoder, scratch)
    for note in dataset.manifest["notes"]:
        print(note)
    sample = image_sample(
        encoder, dataset, AugmentSettings(crop=not arguments.no_crop), seed, device
    )
    sample.provenance["encoder"]["arguments"] = keywords
    return sample


def _save(holdout: Holdout, out: Path) -> None:
    from pacssl.runtime.tensors import write_tensors

    # Records of an earlier encoder must not pass for this one's.
    for name in ("loss", "zero_one", "top1_error"):
        (out / f"holdout.{name}.json").unlink(missing_ok=True)
    (out / "probe.safetensors").unlink(missing_ok=True)
    if probe := holdout.probe:
        header = {"classes": probe.classes}
        write_tensors(out / "probe.safetensors", "probe", {"probe": probe.weights}, header)
    for certificate in holdout.certificates.values():
        certificate.save(out / f"{certificate.quantity}.json")


def _in_words(sample: Sample, holdout: Holdout, out: Path) -> str:
    fitted = "the probe and the centres" if holdout.probe else "the centres"
    lines = [
        sample.predictor,
        f"Certified on {holdout.certificates['loss'].n:,} images; {len(sample.fitting):,} others "
        f"were set aside to fit {fitted}.",
        *(f"  {certificate.claim}" for certificate in holdout.certificates.values()),
        *([] if holdout.probe else ["There are no labels, so top-1 error is not certified."]),
        "The encoder must not have seen these images, in training, tuning or selection. pacssl "
        "cannot check that; if it has seen them, the certificates are void.",
        f"Each claim has its own δ. The records are in {out}; `pacssl verify` recomputes them.",
    ]
    return "\n".join(lines)
