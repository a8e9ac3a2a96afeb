"""Surveying a data set while a study is planned, and storing it when its first job runs.

The survey of a user's data runs the whole `pipeline`, so that every problem stops the command
before any job starts. It leaves its work in the `cache`, and `prepare` only has to write it out.
"""

import base64
import hashlib
import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import TypeAdapter

from pacssl.config.data_settings import DataSettings
from pacssl.data import store
from pacssl.data.cache import Cache, Storage, open_images
from pacssl.data.decoding import Shape
from pacssl.data.headers import choose_decoding, read_headers
from pacssl.data.image_table import ImageTable
from pacssl.data.pipeline import complete_table, find_small_splits, raise_problems
from pacssl.data.readers.detection import list_files, read_images
from pacssl.data.readers.listing import Listing
from pacssl.data.readers.named import dataset_title, fetch_dataset, find_known
from pacssl.data.scan import DecodedImages, check_disk_space
from pacssl.data.splits import MAY_HAVE_SEEN, long_tail_shares, population_of, sizes_by_count
from pacssl.data.store import CopySample, Manifest
from pacssl.data.unlabelled import count_reserved
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record, atomic, digest, write_record

_TRAINING_DIGESTS = "training digests"  # of the images in `store.TRAINING_IMAGES`


@dataclass(frozen=True)
class Survey:
    """What planning needs to know of a data set."""

    sizes: dict[str, int]
    """Images in each split. For a named data set it is an estimate, since none is decoded."""
    units: dict[str, int]
    """Units in each split."""
    classes: list[str]
    """The classes of the prior split."""
    shape: Shape
    checksum: str
    """A digest of the source's files, which copying or touching them does not change."""
    prior_fraction: float = 0.8
    distinct: int = 0
    """The number of images that are not a copy of another."""
    notes: list[str] = field(default_factory=list)
    unlabelled: int = 0
    """The number of images without a label on which a prior is trained."""

    @property
    def prior_training(self) -> int:
        """The number of all images on which a prior is trained."""
        return self.sizes["prior"] + self.unlabelled


def survey(settings: DataSettings, downloads: Path) -> Survey:
    """Find out what `prepare` would store, and raise any error that it would raise.

    A named data set is not downloaded for this. `downloads` is the folder that holds the cache.
    """
    if settings.path is None:
        return _survey_download(settings)
    listing = list_files(settings)
    cache = Cache(downloads, listing, settings)
    if cached := cache.read("survey"):
        return TypeAdapter(Survey).validate_python(cached)

    table = read_images(listing)
    checksum = _checksum_files(listing, table)
    if settings.benchmark:
        shape = choose_decoding(read_headers(table, settings), settings).shape
        result = _survey_by_count(*table.pool_sizes(), table.classes, shape, checksum, settings)
    else:
        with complete_table(table, settings, cache) as (table, images):
            content = _files_beside_images(table, images, settings)
        cache.write("stored", content)
        result = Survey(
            sizes=table.sizes,
            units=table.unit_counts,
            classes=table.prior_classes,
            shape=images.decoding.shape,
            checksum=checksum,
            prior_fraction=table.prior_fraction,
            distinct=table.count_distinct(),
            notes=content[store.MANIFEST]["notes"],
            unlabelled=table.count_unlabelled_in_training(),
        )
    cache.write("survey", asdict(result))
    return result


def prepare(settings: DataSettings, folder: Path, downloads: Path, provenance: Record) -> Manifest:
    """Write a data set to `folder` in the layout that `store` opens, and return its manifest."""
    with (
        atomic(folder / store.IMAGES) as scratch,
        _open_content(settings, folder, downloads) as (content, images),
    ):
        _write_images(scratch, images, content[store.DIGESTS])
        # An old manifest must never describe new images.
        for name in (store.MANIFEST, store.TRAINING_IMAGES, store.TRAINING_LABELS):
            (folder / name).unlink(missing_ok=True)
        if has_unlabelled := len(content[_TRAINING_DIGESTS]) > 0:
            with atomic(folder / store.TRAINING_IMAGES) as training_scratch:
                _write_images(training_scratch, images, content[_TRAINING_DIGESTS])

    arrays = {name: content[name] for name in store.ARRAYS}
    if has_unlabelled:
        arrays[store.TRAINING_LABELS] = content[store.TRAINING_LABELS]
    for name, array in arrays.items():
        with atomic(folder / name) as scratch:
            np.save(scratch, array)
    write_record(folder / store.NAMES, "names", {"names": content[store.NAMES]})
    manifest = Manifest.model_validate(content[store.MANIFEST])
    checksums = store.compute_checksums(folder, arrays, manifest)
    manifest = manifest.model_copy(update=checksums | {"provenance": provenance})
    write_record(folder / store.MANIFEST, "dataset", manifest.model_dump(mode="json"))
    return manifest


def _survey_download(settings: DataSettings) -> Survey:
    """Survey a named data set without a `path` from its published sizes."""
    known = find_known(settings)
    if settings.grouped_by:
        raise InputError(
            f"{settings.name} has no columns or file names to take groups from. Remove `group` "
            "and `group_pattern`, or set `path` to a copy that has them."
        )
    side, _, channels = known.shape
    shape = (settings.size or side, settings.size or side, settings.channels or channels)
    checksum = hashlib.sha256(f'"{settings.name}"'.encode()).hexdigest()
    return _survey_by_count(known.train, known.test, list(known.classes), shape, checksum, settings)


def _survey_by_count(
    train: int, test: int, classes: list[str], shape: Shape, checksum: str, settings: DataSettings
) -> Survey:
    """Estimate the splits of a named data set from its numbers of training and test images."""
    if settings.encoder_may_have_seen(has_splits=True):
        raise InputError(MAY_HAVE_SEEN)
    prior_fraction = settings.fractions()[0]
    kept_share = long_tail_shares(len(classes), settings).mean()
    sizes = sizes_by_count(train, test, settings, prior_fraction)
    sizes = {split: round(kept_share * size) for split, size in sizes.items()}
    training = sizes["prior"] + sizes["certificate"]
    share = min((settings.label_limit or math.inf) / max(training, 1), 1)
    labelled = sizes | {split: round(share * sizes[split]) for split in ("prior", "certificate")}
    raise_problems(find_small_splits(labelled, settings))
    hidden = training - labelled["prior"] - labelled["certificate"]
    survey = Survey(labelled, labelled, classes, shape, checksum, prior_fraction, train + test)
    return replace(survey, unlabelled=hidden if settings.trains_on_unlabelled else 0)


def _checksum_files(listing: Listing, table: ImageTable) -> str:
    checksum = hashlib.sha256()
    for file in table.files:
        checksum.update(os.fsencode(listing.name(file)) + b"\0")
        with suppress(OSError), file.open("rb") as content:  # decoding reports unreadable files
            checksum.update(hashlib.file_digest(content, "sha256").digest())
    return checksum.hexdigest()


@contextmanager
def _open_content(
    settings: DataSettings, folder: Path, downloads: Path
) -> Iterator[tuple[Record, DecodedImages]]:
    """Yield the other files' content and the images, from the cache or else from the pipeline."""
    storage: Storage = folder
    if settings.path is None:
        table = fetch_dataset(settings, downloads)
    else:
        listing = list_files(settings)
        cache = Cache(downloads, listing, settings)
        # Damage to the archive's list of members hides some of them without an error.
        members = {*store.ARRAYS, store.TRAINING_LABELS, _TRAINING_DIGESTS}
        if (content := cache.read("stored")) and content.keys() >= members:
            decoding = Manifest.model_validate(content[store.MANIFEST]).decoding
            digests = np.append(content[store.DIGESTS], content[_TRAINING_DIGESTS])
            with open_images(cache, decoding) as images:
                if images.contains(digests).all():
                    yield content, images
                    return
        table = read_images(listing)
        if not settings.benchmark:  # planning decodes no named data set, so it needs no cache
            storage = cache
    with complete_table(table, settings, storage) as (table, images):
        yield _files_beside_images(table, images, settings), images


def _files_beside_images(
    table: ImageTable, images: DecodedImages, settings: DataSettings
) -> Record:
    """Return by file name what a prepared folder holds beside the pixels, or raise the problems."""
    raise_problems(table.problems)
    order = table.order
    names = [_as_utf8(table.names[row]) for row in order.tolist()]
    mean, std = images.mean_and_std(table.digests[table.prior_training])
    copy_samples = [
        CopySample(
            names=[_as_utf8(table.names[row]) for row in rows],
            thumbnails=[_encode_thumbnail(p) for p in images.read_pixels(table.digests[rows])],
        )
        for rows in table.copy_samples
    ]
    manifest = Manifest(
        title=dataset_title(settings, table),
        classes=table.prior_classes,
        other_classes=table.other_classes,
        shape=images.decoding.shape,
        sizes=table.sizes,
        units=table.unit_counts,
        unlabelled=table.count_unlabelled_in_training(),
        reserved=count_reserved(table, settings),
        prior_fraction=table.prior_fraction,
        population=population_of(table, settings),
        decoding=images.decoding,
        names=digest(names),
        mean=mean,
        std=std,
        checksum="",  # known once the images are written
        notes=[_as_utf8(note) for note in table.notes],
        joined=copy_samples,
    )
    # The classes of the prior split get the first numbers, and the label −1 stays.
    number_of = {name: number for number, name in enumerate(manifest.label_names)}
    labels = np.array([*(number_of[name] for name in table.classes), -1])[table.labels]
    training = np.append(table.prior_training, table.rows_of("certificate"))
    training = training if manifest.unlabelled else training[:0]
    return {
        store.MANIFEST: manifest.model_dump(mode="json"),
        store.NAMES: names,
        store.LABELS: labels[order],
        store.GROUPS: table.ordered_units,
        store.FORCED_ERRORS: table.leaked[order],
        store.DIGESTS: table.digests[order],
        store.GIVEN_SPLITS: table.given_splits[order].astype(np.uint8),
        store.PIXEL_DIGESTS: table.pixel_digests[order],
        store.TRAINING_LABELS: labels[training],
        _TRAINING_DIGESTS: table.digests[training],
    }


def _write_images(path: Path, images: DecodedImages, digests: np.ndarray) -> None:
    """Write these images as one `.npy` array, without holding them in memory."""
    check_disk_space(path.parent, len(digests) * images.image_bytes)
    shape = (len(digests), *images.decoding.shape)
    with path.open("wb") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(pixels.data for pixels in images.read_pixels(digests))


def _as_utf8(text: str) -> str:
    """Replace what cannot be written as UTF-8, since some file systems allow any bytes in names."""
    return text.encode(errors="replace").decode()


def _encode_thumbnail(pixels: np.ndarray) -> str:
    """Return a small PNG file in base64."""
    image, file = Image.fromarray(pixels.squeeze()), io.BytesIO()
    image.thumbnail((64, 64))
    image.save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()
