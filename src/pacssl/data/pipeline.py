"""The sequence of steps that completes a table of images. Start here to understand this package.

    Step            Module      Fills
    (a reader)      readers     names, labels, given_splits, columns, pictures
    read_headers    headers     shapes, value_ranges, exif_times, exif_cameras
    add_digests     scan        digests
    assign_groups   groups      groups
    decode_images   scan        pixel_digests, looks
    find_copies     copies      originals
    assign_units    groups      unit_keys, units
    assign_splits   splits      splits, ranks, leaked, order
    add_problems    checks      problems

`pacssl inspect`, planning and preparing all run `complete_table`, so they cannot disagree.
`preparing` then writes the table in the layout of `store`. Rows without pixels skip the steps that
need pixels, and new images, which are only evaluated, skip the splits.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from pacssl.config.data_settings import DataSettings
from pacssl.data.cache import Storage, open_images
from pacssl.data.checks import add_problems, find_dependence, raise_problems
from pacssl.data.copies import find_copies
from pacssl.data.decoding import Decoding
from pacssl.data.groups import assign_groups, assign_units
from pacssl.data.headers import read_headers
from pacssl.data.image_table import TRAIN, ImageTable, first_equal
from pacssl.data.pixel_format import choose_decoding
from pacssl.data.scan import DecodedImages, add_digests, decode_images
from pacssl.data.splits import assign_splits


@contextmanager
def complete_table(
    table: ImageTable, settings: DataSettings, storage: Storage
) -> Iterator[tuple[ImageTable, DecodedImages]]:
    """Run all steps on a reader's table, and yield it with its decoded images.

    The caller decides whether the table's `problems` are errors or warnings.
    """
    source = _identify_images(table, settings)
    # Certifying images must not influence how images are stored, but the splits are known only
    # after decoding. So decode as all images suggest, and again if the prior split disagrees.
    decoding = choose_decoding(source, settings)
    for is_last_pass in (False, True):
        with open_images(storage, decoding, source.digests) as images:
            table = _decode_to_units(source, images, settings)
            table = assign_splits(table, settings)
            prior = table.rows_of("prior")
            if len(prior) and not settings.by_count:
                decoding = choose_decoding(table, settings, prior)
            if is_last_pass or decoding == images.decoding:
                yield add_problems(table, settings), images
                return


def split_table(table: ImageTable, settings: DataSettings) -> ImageTable:
    """Run the steps on rows without pixels, such as embeddings, and raise an error for a problem.

    The table needs `names` and `digests`. Rows of equal digests are copies, unless `originals` is
    filled already. Without `labels` it is unlabelled, and without `given_splits` all is TRAIN.
    """
    count = len(table)
    if not len(table.labels):
        table = replace(table, labels=np.full(count, -1))
    if not len(table.given_splits):
        table = replace(table, given_splits=np.full(count, TRAIN))
    if not len(table.originals):
        keep = settings.copies == "keep"
        table = replace(table, originals=np.arange(count) if keep else first_equal(table.digests))
    table = assign_groups(table, settings)
    table = assign_units(table)
    table = assign_splits(table, settings)
    table = add_problems(table, settings)
    raise_problems(table.problems)
    return table


def decode_new_images(
    table: ImageTable, settings: DataSettings, decoding: Decoding
) -> tuple[ImageTable, np.ndarray]:
    """Decode new images as those of a run were. Return their table, with its units, and the pixels.

    It raises an error if the units show signs of not being independent.
    """
    table = _identify_images(table, settings)
    with open_images(Path(tempfile.gettempdir()), decoding) as images:
        table = _decode_to_units(table, images, settings)
        raise_problems(find_dependence(table, settings))
        return table, np.stack(list(images.read_pixels(table.digests)))


def _identify_images(table: ImageTable, settings: DataSettings) -> ImageTable:
    """Run the steps before decoding, so that a mistake in the groups is reported without delay."""
    table = read_headers(table, settings)
    table = add_digests(table)
    return assign_groups(table, settings)


def _decode_to_units(
    table: ImageTable, images: DecodedImages, settings: DataSettings
) -> ImageTable:
    table = decode_images(table, images, settings)
    table = find_copies(table, images.records["sketch"], images.locate(table.digests), settings)
    return assign_units(table)
