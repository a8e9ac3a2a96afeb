"""`pacssl certify`: hold-out certificates for a frozen encoder or its stored embeddings."""

from __future__ import annotations

import argparse
import itertools
import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pacssl.cli.options import FLAGS, add_reading_options, data_source, with_flags
from pacssl.cli.verify import EARLIER
from pacssl.errors import InputError

if TYPE_CHECKING:
    from pacssl.bounds.certificate import Certificate
    from pacssl.frozen import FrozenRun

_PROBE = "probe.safetensors"
_FOR_IMAGES = ("weights", "random_weights", "arguments", "mean", "std", "no_crop", *FLAGS)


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
    add("--arguments", metavar="JSON", type=_json, help="keyword arguments to build it with")
    add("--mean", type=float, nargs="+", help="of pixels in [0, 1] (default: the model's, or 0)")
    add("--std", type=float, nargs="+", help="of pixels in [0, 1] (default: the model's, or 1)")
    add("--device", choices=("auto", "cpu", "cuda"), default="auto")

    add = parser.add_argument_group("claims").add_argument
    add(
        "--loss",
        default="vicreg",
        help="vicreg (default), bt, scl or simclr; or your own as module:Class",
    )
    add("--beta", type=float, help="weight of the invariance term")
    add("--lambda", type=float, help="weight of the contrastive term")
    add("--tau", type=float, help="SimCLR's temperature")
    add("--variant", choices=("simplified", "original"), help="SimCLR's negatives")
    add("--batch-size", metavar="M", type=int, default=250, help="in SimCLR's loss (default: 250)")
    add("--passes", type=int, default=1, help="views to average, for tighter losses (default: 1)")
    add("--no-crop", action="store_true", help="draw views without cropping")
    add("--delta", type=float, default=0.04, help="chance that a claim fails (default: 0.04)")
    add("--candidates", metavar="K", type=int, default=1, help="encoders that you choose among")


def run(arguments: argparse.Namespace) -> int:
    from pacssl.schema import validated
    from pacssl.settings.stages import FrozenSettings

    given, out = vars(arguments), arguments.out
    loss = {"name": arguments.loss} | {k: given[k] for k in ("beta", "lambda", "tau", "variant")}
    settings = validated(
        FrozenSettings, {key: given[key] for key in FrozenSettings.model_fields} | {"loss": loss}
    )
    if arguments.limit is not None and arguments.limit < 4:
        raise InputError("--limit must be at least 4.")
    out.mkdir(parents=True, exist_ok=True)
    earlier = _earlier_result(out)
    with tempfile.TemporaryDirectory(prefix="pacssl-") as scratch:
        frozen = _images(arguments, Path(scratch)) if arguments.encoder else _stored(arguments)
        certificates, pilot = frozen.certify(settings)
    if earlier:  # another encoder's records must not pass for this one's
        folders = (out / EARLIER / str(number) for number in itertools.count(1))
        (shelf := next(folder for folder in folders if not folder.exists())).mkdir(parents=True)
        for file in earlier:
            file.rename(shelf / file.name)
        print(f"The earlier result is now in {shelf}.")
    if pilot.probes:
        pilot.write(out / _PROBE)
    for name, certificate in certificates.items():
        certificate.save(out / f"{name}.json")
    print(_in_words(frozen, certificates, out))
    return 0


def _earlier_result(out: Path) -> list[Path]:
    from pacssl.runtime.tensors import read_tensors

    if any(out.glob("certified.*.json")) or any(out.glob("drawn.*.json")):
        raise InputError(f"{out} holds a trained run's certificates. Give --out another folder.")
    for probe in out.glob(_PROBE):
        try:
            read_tensors(probe, "probe")
        except InputError:
            raise InputError(
                f"{probe} is in the way, and is no probe that pacssl wrote. Move it, or give --out "
                "another folder."
            ) from None
    return [*out.glob("holdout.*.json"), *out.glob(_PROBE)]


def _stored(arguments: argparse.Namespace) -> FrozenRun:
    from pacssl.embeddings import read_embeddings

    if unused := [key for key in _FOR_IMAGES if getattr(arguments, key)]:
        flag = FLAGS.get(unused[0], "--" + unused[0].replace("_", "-"))
        hint = " For embeddings, store an array `groups`." * unused[0].startswith("group")
        raise InputError(f"{flag} is for images, and needs an --encoder.{hint}")
    if arguments.passes > 1:
        raise InputError("--passes is for images, and needs an --encoder.")
    return read_embeddings(Path(arguments.path), arguments.seed, arguments.limit)


def _images(arguments: argparse.Namespace, scratch: Path) -> FrozenRun:
    from pacssl.frozen import read_images, run_on_images
    from pacssl.models.resolver import resolve_trained
    from pacssl.runtime.device import pick_device
    from pacssl.schema import validated
    from pacssl.settings.augment import AugmentSettings
    from pacssl.settings.data import DataSettings

    cut = {"name": "data", "limit": arguments.limit, "split_seed": arguments.seed}
    data = validated(DataSettings, cut | data_source(arguments.path, arguments), "--")
    if not isinstance(keywords := arguments.arguments or {}, dict):
        raise InputError("""--arguments must be a JSON object, such as '{"width": 32}'.""")
    device, random = pick_device(arguments.device), arguments.random_weights
    backbone = resolve_trained(
        arguments.encoder, keywords, arguments.weights, random, arguments.seed
    )
    inputs = {key: getattr(arguments, key) for key in ("size", "channels", "mean", "std")}
    backbone = replace(backbone, **{key: value for key, value in inputs.items() if value})
    dataset = read_images(data, backbone, scratch)
    for note in dataset.manifest.notes:
        print(with_flags(note))
    name, augment = (
        arguments.encoder + " with random weights" * random,
        AugmentSettings(crop=not arguments.no_crop),
    )
    frozen = run_on_images(name, backbone, dataset, augment, device)
    frozen.provenance["encoder"]["arguments"] = keywords
    return frozen


def _json(text: str) -> object:
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def _in_words(frozen: FrozenRun, certificates: dict[str, Certificate], out: Path) -> str:
    from pacssl.bounds.claims import outlook

    loss, error = certificates["holdout.loss"], certificates.get("holdout.top1_error")
    noun, fitted = (
        frozen.about.population.noun,
        "the probes and the centres" if error else "the centres",
    )
    lines = [
        loss.predictor,
        f"Certified on {loss.n:,} {noun}s; {len(frozen.fitting.units):,} others were set aside "
        f"to fit {fitted}.",
        *(f"  {c.claim}" for c in (loss, certificates["holdout.zero_one"], error) if c),
    ]
    if not error:
        lines.append("There are no labels, so top-1 error is not certified.")
    elif error.n < 1000:
        lines.append(
            f"Four times as many {noun}s would bring that last bound to about {outlook(error):.3f}."
        )
    lines += [
        *(f"Warning: {with_flags(warning)}" for warning in loss.warnings),
        "The encoder must not have seen these images, in training, tuning or selection. pacssl "
        "cannot check that; if it has seen them, the certificates are void.",
        f"Each claim has its own δ. All {len(certificates)} records are in {out}; "
        "`pacssl verify` recomputes them.",
    ]
    return "\n".join(lines)
