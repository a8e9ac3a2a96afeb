"""The steps that complete a table of images, and its checks. Start here to understand `data`.

    Step            Module      Fills
    (a reader)      readers     names, labels, unlabelled, given_splits, columns, pictures
    read_headers    headers     shapes, value_ranges, exif_columns
    add_digests     scan        digests
    assign_groups   groups      groups
    decode_images   scan        pixel_digests, looks
    find_copies     copies      originals
    assign_units    groups      unit_keys, units
    assign_splits   splits      drawn_splits, splits, leaked, order, ordered_units, prior_training
    (the checks)    pipeline    problems

A certificate assumes that its units are independent draws from what the user will meet. Each check
looks for a sign that they are not, or that they are too few, and names the setting that solves it.

`pacssl inspect`, planning and preparing all run `complete_table`, so they cannot disagree.
`preparing` then writes the table in the layout of `store`.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from pacssl.config.data_settings import DataSettings
from pacssl.data.cache import Storage, open_images
from pacssl.data.copies import find_copies
from pacssl.data.decoding import Decoding
from pacssl.data.groups import assign_groups, assign_units
from pacssl.data.headers import choose_decoding, read_headers
from pacssl.data.image_table import CERTIFICATE, TRAIN, ImageTable, first_equal
from pacssl.data.readers.labels.requests import PICKED_BY
from pacssl.data.scan import DecodedImages, add_digests, decode_images
from pacssl.data.splits import assign_splits
from pacssl.data.unlabelled import leave_out_unlabelled
from pacssl.utils.errors import InputError
from pacssl.utils.text import format_count, format_list

MAX_SHARED_IMAGES = 0.2
"""The largest share of its images that the average group may have in common with other groups."""
MIN_UNITS = 2
"""Every loss compares an image with at least one other, so a split needs two units."""


@contextmanager
def complete_table(
    table: ImageTable, settings: DataSettings, storage: Storage, keep_unlabelled: bool = False
) -> Iterator[tuple[ImageTable, DecodedImages]]:
    """Run all steps on a reader's table, and yield it with its decoded images.

    The caller decides whether the table's `problems` are errors or warnings. Unlabelled images
    that cannot train lose their rows before they are decoded, unless `keep_unlabelled` is set.
    """
    if not keep_unlabelled and (settings.shuffled or not settings.use_unlabelled):
        table = leave_out_unlabelled(table, table.unlabelled)
    source = _identify_images(table, settings)
    if not (keep_unlabelled or settings.trains_on_unlabelled):
        # Equal files cost nothing to keep, and under `copies: keep` they decide each other's keys.
        repeats_labelled = np.isin(source.digests, source.digests[~source.unlabelled])
        source = leave_out_unlabelled(source, ~repeats_labelled)
    # Certifying images must not influence how images are stored, but the splits are known only
    # after decoding. So decode as all images suggest, and again if the prior's images disagree.
    decoding = choose_decoding(source, settings)
    for is_last_pass in (False, True):
        with open_images(storage, decoding, source.digests) as images:
            unsplit = _decode_to_units(source, images, settings)
            table = assign_splits(unsplit, settings)
            if len(table.prior_training) and not settings.by_count:
                decoding = choose_decoding(table, settings, table.prior_training)
            if is_last_pass or decoding == images.decoding:
                yield _add_problems(table, unsplit, settings), images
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
    table = assign_units(assign_groups(table, settings))
    table = _add_problems(assign_splits(table, settings), table, settings)
    raise_problems(table.problems)
    return table


def decode_new_images(
    table: ImageTable, settings: DataSettings, decoding: Decoding
) -> tuple[ImageTable, np.ndarray]:
    """Decode new images as those of a run were. Return their table, with its units, and the pixels.

    If some have labels, the others are left out. It raises an error if the units show signs of not
    being independent.
    """
    table = _identify_images(leave_out_unlabelled(table, table.unlabelled), settings)
    with open_images(Path(tempfile.gettempdir()), decoding) as images:
        table = _decode_to_units(table, images, settings)
        raise_problems(_find_dependence(table, settings))
        return table, np.stack(list(images.read_pixels(table.digests)))


def raise_problems(problems: list[str]) -> None:
    """Raise an InputError that lists the problems, if there are any."""
    if problems:
        raise InputError("\n".join(problems))


def are_many_copies(copies: int, images: int) -> bool:
    """Tell whether it matters if these copies count once or each time."""
    return bool(copies > max(9, 0.01 * images))


def find_small_splits(unit_counts: dict[str, int], settings: DataSettings) -> list[str]:
    """Return a message if the prior or the certificate split has too few units."""
    needed = ["certificate"] if settings.prior_fraction == 0 else ["prior", "certificate"]
    if all(unit_counts[split] >= MIN_UNITS for split in needed):
        return []
    counts = ", ".join(f"{count:,} {split}" for split, count in unit_counts.items())
    noun = "groups" if settings.grouped_by else "distinct images"
    limit = "label_limit" if settings.label_limit else "limit" if settings.limit else ""
    remedy = f"Raise `{limit}`, or add {noun}" if limit else f"Add {noun}"
    return [
        f"Too little data in {settings.name}: the splits would hold {counts} {noun}, and the first "
        f"two need {MIN_UNITS} each. {remedy}."
    ]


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


def _add_problems(table: ImageTable, unsplit: ImageTable, settings: DataSettings) -> ImageTable:
    """Add to `problems` whatever speaks against a certificate on a table that is split.

    `unsplit` is the same table before that step, and so has the labels that `label_limit` hides.
    """
    # The named data sets are used as they were published.
    dependence = [] if settings.benchmark else _find_dependence(unsplit, settings)
    problems = dependence + table.problems + _find_margin_picks(table, settings)
    # The remedies for these would change the splits, and with them the sizes and the classes.
    problems = problems or find_small_splits(table.unit_counts, settings)
    if not problems and table.classes and len(table.prior_classes) < 2:
        problems = [
            f"Too little data in {settings.name}: the prior split has only the class "
            f"{format_list(table.prior_classes)}. Add images of the others, or set "
            "`label_column: none`."
        ]
    return replace(table, problems=problems)


def _find_margin_picks(table: ImageTable, settings: DataSettings) -> list[str]:
    """Return a message if images certify that a model chose for labelling."""
    picked_by = np.array(table.columns.get(PICKED_BY) or [""] * len(table))
    names = list(compress(table.names, (picked_by == "margin") & (table.splits == CERTIFICATE)))
    if not names or settings.rehearsal:
        return []
    return [
        f"`pacssl label` picked {format_count(len(names), 'certifying image')} by a model's "
        f"margin, under other groups or splits: {format_list(names)}. Such images are no fair "
        "sample. Go back to the earlier settings, or take their labels out."
    ]


def _find_dependence(table: ImageTable, settings: DataSettings) -> list[str]:
    """Return a message for each sign that the units of a table are not independent."""
    # SciPy is slow to import, and planning with a cached result never gets here.
    from pacssl.data.hidden_groups.search import describe_hidden_groups

    # Unlabelled images matter only if they train, and only by what they share with labelled ones.
    whole, table = table, table.select(~table.unlabelled)
    problems = []
    if not settings.independent:
        message = describe_hidden_groups(table, settings.grouped_by)
        if not message and settings.trains_on_unlabelled and whole.unlabelled.any():
            message = describe_hidden_groups(whole, settings.grouped_by)
        problems += [message] if message else []
    if table.has_groups:
        groups = table.units
        shared = table.originals[groups != groups[table.originals]]
        shares = np.bincount(groups, np.isin(table.originals, shared)) / np.bincount(groups)
        if shares.mean() > MAX_SHARED_IMAGES:
            problems.append(
                f"The groups by {settings.grouped_by} share {shares.mean():.0%} of their images "
                f"with each other, such as {table.names[shared[0]]}, so they are not independent. "
                "Name groups that share nothing; or, if new groups will have the same images by "
                "chance, as with a blank frame, set `copies: keep`."
            )
    # Only the user knows whether each of many copies is a separate draw.
    elif not settings.copies and are_many_copies(table.is_copy.sum(), len(table)):
        copy = int(table.is_copy.argmax())
        problems.append(
            f"{table.is_copy.sum():,} of the {len(table):,} images repeat another, as "
            f"{table.names[copy]} does {table.names[table.originals[copy]]}. If they are "
            "duplicates, set `copies: group` to count each once. If they recur by themselves, as "
            "a camera's error screen does, set `copies: keep`."
        )
    return problems
