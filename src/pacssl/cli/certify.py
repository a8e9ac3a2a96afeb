"""`pacssl certify`: a frozen encoder, its stored embeddings, or anyone's predictions."""

import argparse
import sys
from pathlib import Path

from pacssl.cli.options import (
    ENCODER_HELP,
    ENCODER_OPTIONS,
    FLAGS,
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
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record

_OF_A_LOSS = ("loss", "beta", "lambda", "tau", "variant", "batch_size")
_OF_IMAGES = (*READING_OPTIONS, *ENCODER_OPTIONS, "passes", "no_crop")
_OF_ROWS = ("copies", "independent", "unseen", "group_pattern")
_OF_A_TABLE = (*_OF_ROWS, "group", "label_column", "exclude_labels", "keep_labels")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The certificates hold only if the encoder has never seen these images."
    add = parser.add_argument
    add(
        "path",
        help="images; or, without --encoder, an .npz of embeddings or a table of predictions",
    )
    add("--out", metavar="DIR", type=Path, default="certificates", help="default: %(default)s")
    add("--limit", metavar="N", type=int, help="certify on at most N images, and fit on as many")
    add("--seed", type=int, default=0, help="of the split and the views (default: 0)")
    add("--prediction-column", metavar="COLUMN", help="of a table: the classifier's predictions")
    add_reading_options(parser)

    add = add_encoder_options(parser).add_argument
    add("--encoder", metavar="NAME", help=ENCODER_HELP)
    add("--device", choices=("auto", "cpu", "cuda"), default="auto")
    add_guarantee_options(parser)

    add = parser.add_argument_group("loss").add_argument
    add("--loss", help="vicreg (default), bt, scl or simclr; or your own as module:Class")
    add("--beta", type=float, help="weight of the invariance term")
    add("--lambda", type=float, help="weight of the contrastive term")
    add("--tau", type=float, help="SimCLR's temperature")
    add("--variant", choices=("simplified", "original"), help="SimCLR's negatives")
    add("--batch-size", metavar="M", type=int, help="in SimCLR's loss (default: 250)")
    add("--passes", type=int, help="views to average, for tighter losses (default: 1)")
    add("--no-crop", action="store_true", default=None, help="draw views without cropping")


def run(arguments: argparse.Namespace) -> int:
    from pacssl.adapters import certifying
    from pacssl.adapters.embeddings import AskedLoss, read_archive
    from pacssl.certificates.request import CertificateSettings
    from pacssl.config.data_settings import DataSettings
    from pacssl.data.tables.vocabulary import TABLE_SUFFIXES
    from pacssl.store import answer
    from pacssl.utils.schema import validate_as

    path, out = Path(arguments.path).expanduser(), arguments.out
    asked = validate_as(CertificateSettings, certificate_keys(arguments), "--")
    weights = given_keys(_OF_A_LOSS[1:-1], arguments)
    given = {"loss": {"name": arguments.loss or "vicreg"} | weights, "seed": arguments.seed}
    loss = validate_as(AskedLoss, given | given_keys(["batch_size"], arguments))
    if arguments.limit is not None and arguments.limit < 4:
        raise InputError("--limit must be at least 4.")
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.resolve() == out.resolve():
        raise InputError("The results would be read as images. Give --out another folder.")
    source = with_absolute_paths(dataset_keys(arguments.path, arguments)) | {
        "split_seed": arguments.seed
    }
    source |= given_keys(["limit"], arguments)
    data = validate_as(DataSettings, source | {"name": "rows"}, "--")
    sys.path.append(str(Path.cwd()))  # the study runs in `out`, and must find a user's module here

    is_table = not arguments.encoder and path.suffix.lower() in (*TABLE_SUFFIXES, ".parquet")
    if not is_table:
        _refuse(arguments, ("prediction_column",), (), "is for a table of predictions")

    with answer.claimed(out):
        answer.refuse_foreign(out)
        if arguments.encoder:
            said = certifying.certify_images(_study(arguments, source, given["loss"]), out)
        elif is_table:
            _refuse(arguments, _OF_A_LOSS, (), "does not apply to a table of predictions")
            _refuse(arguments, _OF_IMAGES, _OF_A_TABLE)
            said = certifying.certify_table(path, data, asked, out, arguments.prediction_column)
        else:
            _refuse(arguments, _OF_IMAGES, _OF_ROWS)
            if "a" not in (arrays := read_archive(path)):
                _refuse(arguments, _OF_A_LOSS, (), "needs two views of each image, `a` and `b`")
            said = certifying.certify_arrays(path, arrays, data, loss, asked, out)
    print(said.text)
    return said.status


def _study(arguments: argparse.Namespace, source: Record, loss: Record) -> Record:
    from pacssl.cli.configs import find_preprocessing
    from pacssl.config.starter import dataset_for_encoder, name_dataset
    from pacssl.store.answer import WORK

    encoder = encoder_keys(arguments.encoder, arguments) | {"frozen": True}
    downloads, source = (
        arguments.out.absolute() / WORK,
        name_dataset(source) | {"purpose": "certify"},
    )
    return given_keys(["batch_size"], arguments) | {
        "study": source["name"],
        "datasets": [dataset_for_encoder(source, find_preprocessing(encoder, downloads))],
        "encoder": encoder,
        "loss": loss,
        "seed": arguments.seed,
        "augment": {"crop": not arguments.no_crop},
        "measure": {"fixed_passes": 1 if arguments.passes is None else arguments.passes},
        "certificate": certificate_keys(arguments),
        "device": arguments.device,
        "downloads": str(downloads),
    }


def _refuse(
    arguments: argparse.Namespace,
    keys: tuple[str, ...],
    allowed: tuple[str, ...],
    why: str = "is for images, and needs an --encoder",
) -> None:
    for key in given_keys((key for key in keys if key not in allowed), arguments):
        flag = FLAGS.get(key, "--" + key.replace("_", "-"))
        hint = " For embeddings, store an array `groups`." if key == "group" else ""
        raise InputError(f"{flag} {why}.{hint}")
