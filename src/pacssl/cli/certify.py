"""`pacssl certify`: hold-out certificates for a frozen encoder or its stored embeddings."""

from __future__ import annotations

import argparse
import itertools
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from pacssl.cli.options import (
    ENCODER_HELP,
    FLAGS,
    add_encoder_options,
    add_guarantee_options,
    add_reading_options,
    anchored,
    data_source,
    encoder_keys,
    with_flags,
)
from pacssl.cli.verify import EARLIER
from pacssl.errors import InputError
from pacssl.storage import Record, write_record

if TYPE_CHECKING:
    from pacssl.frozen import FrozenRun, Outcome
    from pacssl.settings.evaluation import FrozenSettings

_FOR_IMAGES = ("no_crop", *FLAGS)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The certificates hold only if the encoder has never seen these images."
    add = parser.add_argument
    add("path", help="images; or, without --encoder, an .npz of embeddings a, b [, clean, labels]")
    add("--out", metavar="DIR", type=Path, default="certificates", help="default: %(default)s")
    add("--limit", metavar="N", type=int, help="certify on at most N images, and fit on as many")
    add("--seed", type=int, default=0, help="of the split and the views (default: 0)")
    add_reading_options(parser)

    add = add_encoder_options(parser).add_argument
    add("--encoder", metavar="NAME", help=ENCODER_HELP)
    add("--device", choices=("auto", "cpu", "cuda"), default="auto")
    add_guarantee_options(parser)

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
    from pacssl.cli.frozen_report import in_words, write_report
    from pacssl.schema import validated
    from pacssl.settings.evaluation import FrozenSettings

    given, out = vars(arguments), arguments.out
    loss = {"name": arguments.loss} | {k: given[k] for k in ("beta", "lambda", "tau", "variant")}
    asked = {key: given[key] for key in FrozenSettings.model_fields if key in given}
    settings = validated(FrozenSettings, asked | {"loss": loss})
    if arguments.limit is not None and arguments.limit < 4:
        raise InputError("--limit must be at least 4.")
    out.mkdir(parents=True, exist_ok=True)
    earlier = _earlier_result(out)
    with tempfile.TemporaryDirectory(prefix="pacssl-") as name:
        # Everything is written here first, so that a failure leaves `out` as it was.
        (result := Path(name) / "result").mkdir()
        frozen, record = (
            _images(arguments, settings, Path(name), result)
            if arguments.encoder
            else (_stored(arguments), {"checksums": {}})
        )
        outcome = frozen.certify(settings)
        _write(outcome, record, result)
        write_report(frozen, outcome, Path(arguments.path).resolve().name, result)
        _shelve(earlier, out)
        shutil.copytree(result, out, dirs_exist_ok=True, copy_function=shutil.copyfile)
    print(in_words(frozen, outcome, out))
    return 0


def _write(outcome: Outcome, record: Record, folder: Path) -> None:
    from pacssl.stored_run import FROZEN_FILES, FROZEN_RECORD

    if outcome.predictions:
        record["checksums"]["pilot"] = outcome.pilot.write(folder / FROZEN_FILES["pilot"])
        record["checksums"]["scores"] = outcome.predictions.write(folder / FROZEN_FILES["scores"])
    write_record(folder / FROZEN_RECORD, "frozen", record)
    for name, certificate in outcome.certificates.items():
        certificate.save(folder / f"{name}.json")


def _earlier_result(out: Path) -> list[Path]:
    from pacssl.report.card import REPORT
    from pacssl.report.predictions_file import PREDICTIONS
    from pacssl.runtime.tensors import read_tensors
    from pacssl.stored_run import FROZEN_FILES, FROZEN_RECORD

    if any(out.glob("certified.*.json")) or any(out.glob("drawn.*.json")):
        raise InputError(f"{out} holds a trained run's certificates. Give --out another folder.")
    for stage, kind in (("pilot", "probe"), ("prior", "weights")):
        for file in out.glob(FROZEN_FILES[stage]):
            try:
                read_tensors(file, kind)
            except InputError:
                raise InputError(
                    f"{file} is in the way, and is no {kind} file that pacssl wrote. Move it, or "
                    "give --out another folder."
                ) from None
    names = ("holdout.*.json", FROZEN_RECORD, *FROZEN_FILES.values(), PREDICTIONS, REPORT)
    return [file for name in names for file in out.glob(name)]


def _shelve(earlier: list[Path], out: Path) -> None:
    """Another encoder's records must not pass for this one's."""
    if earlier:
        folders = (out / EARLIER / str(number) for number in itertools.count(1))
        (shelf := next(folder for folder in folders if not folder.exists())).mkdir(parents=True)
        for file in earlier:
            file.rename(shelf / file.name)
        print(f"The earlier result is now in {shelf}.")


def _stored(arguments: argparse.Namespace) -> FrozenRun:
    from pacssl.embeddings import read_embeddings

    if unused := [key for key in _FOR_IMAGES if getattr(arguments, key)]:
        flag = FLAGS.get(unused[0], "--" + unused[0].replace("_", "-"))
        hint = " For embeddings, store an array `groups`." * unused[0].startswith("group")
        raise InputError(f"{flag} is for images, and needs an --encoder.{hint}")
    if arguments.passes > 1:
        raise InputError("--passes is for images, and needs an --encoder.")
    return read_embeddings(Path(arguments.path), arguments.seed, arguments.limit)


def _images(
    arguments: argparse.Namespace, settings: FrozenSettings, scratch: Path, result: Path
) -> tuple[FrozenRun, Record]:
    from pacssl.data.prepare import prepare
    from pacssl.frozen import halved, run_on_images, stored_like
    from pacssl.models.encoder import build_encoder
    from pacssl.models.gaussian import Gaussian
    from pacssl.models.resolver import seeded_backbone
    from pacssl.models.weights import new_network, write_weights
    from pacssl.runtime.device import pick_device
    from pacssl.schema import validated
    from pacssl.settings.architecture import EncoderSettings
    from pacssl.settings.augment import AugmentSettings
    from pacssl.settings.data import DataSettings
    from pacssl.stored_run import FROZEN_FILES

    cut = {"name": "data", "limit": arguments.limit, "split_seed": arguments.seed}
    data = validated(DataSettings, cut | anchored(data_source(arguments.path, arguments)), "--")
    encoder = validated(
        EncoderSettings,
        encoder_keys(arguments.encoder, arguments) | {"frozen": True},
        "--encoder: ",
    )
    data = halved(data, settings)
    device, backbone = pick_device(arguments.device), seeded_backbone(encoder, arguments.seed)
    data = stored_like(data, backbone.preprocessing)
    manifest = prepare(data, scratch, scratch, {})
    for note in manifest.notes:
        print(with_flags(note))
    network = new_network(build_encoder(encoder, manifest.shape, 0, backbone), device)
    nothing_learnt = Gaussian.around(network.initial, 1.0)
    checksum = write_weights(result / FROZEN_FILES["prior"], network, nothing_learnt, manifest)
    frozen = run_on_images(network, backbone, scratch, AugmentSettings(crop=not arguments.no_crop))
    frozen.provenance["files"] = {"prior": checksum}
    source = {
        "data": data.model_dump(mode="json", exclude_unset=True),
        "data_checksum": manifest.checksum,
    }
    return frozen, {"checksums": {"prior": checksum}} | source
