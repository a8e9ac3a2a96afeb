"""In place of a prior: store a frozen encoder as it is, and the features of all images."""

from contextlib import suppress
from pathlib import Path

from pacssl.data.store import open_dataset
from pacssl.errors import InputError
from pacssl.schema import validated
from pacssl.settings.recipe import PriorRecipe
from pacssl.stages.frozen import check_origin, features_of, kept_under, stored_encoder
from pacssl.stages.running import Output
from pacssl.storage import digest, file_digest, read_record, write_record
from pacssl.store.behaviour import behaviour_label
from pacssl.store.contents import Fitted
from pacssl.store.kept import place
from pacssl.store.layout import weights_of
from pacssl.store.records import Stored


def run(
    out: Output, data: Stored, recipe: PriorRecipe, source_checksum: str, weights_checksum: str = ""
) -> Fitted:
    """The checksums stand for the images with `unseen`, and for `encoder.weights`."""
    dataset, encoder, built = open_dataset(data.path.parent), recipe.encoder, None
    check_origin(encoder, dataset)
    seed = recipe.seed if encoder.random_weights else None
    decoding = dataset.manifest.decoding.model_dump(mode="json")
    origin = [weights_checksum, out.provenance.code.get(behaviour_label(encoder.name))]
    record = kept_under(out, encoder, origin, seed, decoding).with_suffix(".json")
    if out.options.afresh or not (fitted := _kept(record)):
        from pacssl.stages.frozen_network import build

        fitted, built = build(out.options, out.weights, dataset.manifest, recipe)
        if fitted.encoder and (encoder.folder or encoder.named_files):
            fitted.encoder["files"] = digest(origin)  # a new config gives the same tensors
        place(out.weights, weights_of(record))
        write_record(
            record, "encoder", {"fitted": fitted.model_dump(), "file": file_digest(out.weights)}
        )
    else:
        place(weights_of(record), out.weights)
    if dataset.classes:
        features_of(
            out,
            fitted,
            encoder,
            dataset.everything.images,
            lambda: built or stored_encoder(out, out.weights, fitted, recipe),
        )
    return fitted


def _kept(record: Path) -> Fitted | None:
    with suppress(InputError, OSError):
        stored = read_record(record, "encoder")
        if stored["file"] == file_digest(weights_of(record)):
            return validated(Fitted, stored["fitted"])
    return None
