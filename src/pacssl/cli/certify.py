"""`pacssl certify`: certify a frozen encoder on images, stored embeddings, or any predictions."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from pacssl.certificates.request import CertificateSettings
from pacssl.cli.first_steps import find_preprocessing
from pacssl.cli.options import (
    ENCODER_HELP,
    ENCODER_OPTIONS,
    FLAGS,
    GUARANTEE_OPTIONS,
    READING_OPTIONS,
    add_shared_options,
    dataset_keys,
    encoder_keys,
    given_keys,
    with_absolute_paths,
)
from pacssl.config.data_settings import DataSettings
from pacssl.utils.errors import InputError
from pacssl.utils.plugins import search_working_directory
from pacssl.utils.schema import validate_as
from pacssl.utils.storage import Record

# The flags that apply to only some kinds of input, by the names of their settings.
_LOSS_PARAMETERS = ("beta", "lambda", "tau", "variant")
_LOSS_FLAGS = ("loss", *_LOSS_PARAMETERS, "batch_size")
_IMAGE_FLAGS = (*READING_OPTIONS, *ENCODER_OPTIONS, "passes", "no_crop")
# Those of the flags for images that embeddings, and tables of predictions, take too.
_EMBEDDING_FLAGS = ("copies", "independent", "unseen", "group_pattern")
_TABLE_FLAGS = (*_EMBEDDING_FLAGS, "group", "label_column", "exclude_labels", "keep_labels")
_NOT_FOR_EMBEDDINGS = [key for key in _IMAGE_FLAGS if key not in _EMBEDDING_FLAGS]
_NOT_FOR_TABLES = [key for key in _IMAGE_FLAGS if key not in _TABLE_FLAGS]
_NEEDS_ENCODER = "is for images, and needs an --encoder"


def declare_certify(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `pacssl certify`."""
    parser.set_defaults(handler=_certify)
    parser.epilog = "The certificates hold only if the encoder has never seen these images."
    add = parser.add_argument
    add("path", help="images; or, without --encoder, an .npz of embeddings or a prediction table")
    add("--out", metavar="DIR", type=Path, default="certificates", help="default: %(default)s")
    add("--limit", metavar="N", type=int, help="certify on at most N images, and fit on as many")
    add("--seed", type=int, default=0, help="the seed of the split and the views (default: 0)")
    add("--prediction-column", metavar="COLUMN", help="the table's column of predicted classes")

    add = add_shared_options(parser).add_argument
    add("--encoder", metavar="NAME", help=ENCODER_HELP)
    add("--device", choices=("auto", "cpu", "cuda"), default="auto", help="auto prefers a GPU")

    add = parser.add_argument_group("loss").add_argument
    add("--loss", help="vicreg (default), bt, scl or simclr; or your own as module:Class")
    add("--beta", type=float, help="weight of the invariance term")
    add("--lambda", type=float, help="weight of the contrastive term")
    add("--tau", type=float, help="SimCLR's temperature")
    add("--variant", choices=("simplified", "original"), help="the form of SimCLR's loss")
    add("--batch-size", metavar="M", type=int, help="pairs in SimCLR's batch (default: 250)")
    add("--passes", type=int, help="passes to average, for tighter loss bounds (default: 1)")
    add("--no-crop", action="store_true", default=None, help="draw views without cropping")


def _certify(arguments: argparse.Namespace) -> int:
    """Certify the input, write the result to `--out`, and print a summary of it."""
    from pacssl.adapters import command
    from pacssl.adapters.embeddings import EmbeddingLoss, read_embeddings
    from pacssl.data.tables.vocabulary import TABLE_SUFFIXES
    from pacssl.store.output_folder import check_output_folder, lock_output_folder

    path, out = Path(arguments.path).expanduser(), arguments.out
    settings = validate_as(CertificateSettings, given_keys(GUARANTEE_OPTIONS, arguments), "--")
    loss_keys = {"name": arguments.loss or "vicreg"} | given_keys(_LOSS_PARAMETERS, arguments)
    loss = validate_as(EmbeddingLoss, {"loss": loss_keys} | given_keys(["batch_size"], arguments))
    if arguments.seed < 0:
        raise InputError("--seed must not be negative.")
    if arguments.limit is not None and arguments.limit < 4:
        raise InputError("--limit must be at least 4.")
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.resolve() == out.resolve():
        raise InputError("The results would be read as images. Give --out another folder.")
    data_keys = with_absolute_paths(dataset_keys(arguments.path, arguments))
    data_keys |= {"split_seed": arguments.seed} | given_keys(["limit"], arguments)
    data = validate_as(DataSettings, data_keys | {"name": "rows"}, "--")
    search_working_directory()  # the study runs in `out`, and must find a user's module here

    is_table = not arguments.encoder and path.suffix.lower() in (*TABLE_SUFFIXES, ".parquet")
    if not is_table:
        _check_not_given(arguments, ["prediction_column"], "is for a table of predictions")

    with lock_output_folder(out):
        check_output_folder(out)
        if arguments.encoder:
            summary = command.certify_images(_study_config(arguments, data_keys, loss_keys), out)
        elif is_table:
            _check_not_given(arguments, _LOSS_FLAGS, "does not apply to a table of predictions")
            _check_not_given(arguments, _NOT_FOR_TABLES, _NEEDS_ENCODER)
            column = arguments.prediction_column
            summary = command.certify_table_file(path, data, settings, out, column)
        else:
            _check_not_given(arguments, _NOT_FOR_EMBEDDINGS, _NEEDS_ENCODER)
            arrays = read_embeddings(path)
            if "a" not in arrays:
                reason = "needs two views of each image, `a` and `b`"
                _check_not_given(arguments, _LOSS_FLAGS, reason)
            summary = command.certify_embeddings_file(path, arrays, data, loss, settings, out)
    print(summary.text)
    return summary.status


def _study_config(arguments: argparse.Namespace, data_keys: Record, loss_keys: Record) -> Record:
    """Return the config of a study that certifies one frozen encoder on one data set."""
    from pacssl.store.output_folder import WORK_FOLDER
    from pacssl.study.starter import dataset_for_encoder, name_dataset

    encoder = encoder_keys(arguments.encoder, arguments) | {"frozen": True}
    downloads = arguments.out.absolute() / WORK_FOLDER
    dataset = name_dataset(data_keys) | {"purpose": "certify"}
    return given_keys(["batch_size"], arguments) | {
        "study": dataset["name"],
        "datasets": [dataset_for_encoder(dataset, find_preprocessing(encoder, downloads))],
        "encoder": encoder,
        "loss": loss_keys,
        "seed": arguments.seed,
        "augment": {"crop": not arguments.no_crop},
        "measure": {"fixed_passes": 1 if arguments.passes is None else arguments.passes},
        "certificate": given_keys(GUARANTEE_OPTIONS, arguments),
        "device": arguments.device,
        "downloads": str(downloads),
    }


def _check_not_given(arguments: argparse.Namespace, keys: Sequence[str], reason: str) -> None:
    """Raise InputError, with this reason, if the flag of any of these settings was given."""
    for key in given_keys(keys, arguments):
        flag = FLAGS.get(key, "--" + key.replace("_", "-"))
        hint = " For embeddings, store an array `groups`." if key == "group" else ""
        raise InputError(f"{flag} {reason}.{hint}")
