"""The checks that stop a command where the data would not support a certificate.

A certificate assumes that its units are independent draws from what the user will meet. Each check
looks for a sign that they are not, or that they are too few, and names the setting that solves it.
"""

from dataclasses import replace

import numpy as np

from pacssl.config.data_settings import DataSettings
from pacssl.data.image_table import ImageTable
from pacssl.utils.errors import InputError
from pacssl.utils.text import format_list

FEW_COPIES, FEW_COPIES_SHARE = 9, 0.01
"""Up to this number or share of copies, it hardly matters whether they count once or each time."""
MAX_SHARED_IMAGES = 0.2
"""The largest share of its images that the average group may have in common with other groups."""
MIN_UNITS = 2
"""Every loss compares an image with at least one other, so a split needs two units."""


def add_problems(table: ImageTable, settings: DataSettings) -> ImageTable:
    """Add to `problems` whatever speaks against a certificate on a table that is split."""
    # The named data sets are used as they were published.
    dependence = [] if settings.benchmark else find_dependence(table, settings)
    problems = dependence + table.problems
    if not problems:  # their remedies would change the splits, and with them the sizes
        problems = find_small_splits(table.unit_counts, settings) or _find_one_class(
            table, settings
        )
    return replace(table, problems=problems)


def raise_problems(problems: list[str]) -> None:
    """Raise an InputError that lists the problems, if there are any."""
    if problems:
        raise InputError("\n".join(problems))


def find_dependence(table: ImageTable, settings: DataSettings) -> list[str]:
    """Return a message for each sign that the units of a table are not independent."""
    # SciPy is slow to import, and planning with a cached result never gets here.
    from pacssl.data.hidden_groups.advice import describe_hidden_groups

    problems = []
    if not settings.independent and (message := describe_hidden_groups(table, settings.grouped_by)):
        problems.append(message)
    if table.has_groups:
        return problems + _find_shared_images(table, settings)
    return problems + _find_many_copies(table, settings)


def find_small_splits(unit_counts: dict[str, int], settings: DataSettings) -> list[str]:
    """Return a message if the prior or the certificate split has too few units."""
    needed = ["certificate"] if settings.prior_fraction == 0 else ["prior", "certificate"]
    if all(unit_counts[split] >= MIN_UNITS for split in needed):
        return []
    counts = ", ".join(f"{count:,} {split}" for split, count in unit_counts.items())
    noun = "groups" if settings.grouped_by else "distinct images"
    remedy = f"Raise `limit`, or add {noun}" if settings.limit else f"Add {noun}"
    return [
        f"Too little data in {settings.name}: the splits would hold {counts} {noun}, and the first "
        f"two need {MIN_UNITS} each. {remedy}."
    ]


def _find_shared_images(table: ImageTable, settings: DataSettings) -> list[str]:
    """Object to named groups that have many images in common, as copies."""
    groups = table.units
    shared = table.originals[groups != groups[table.originals]]
    shares = np.bincount(groups, np.isin(table.originals, shared)) / np.bincount(groups)
    if not len(shared) or shares.mean() <= MAX_SHARED_IMAGES:
        return []
    return [
        f"The groups by {settings.grouped_by} share {shares.mean():.0%} of their images with each "
        f"other, such as {table.names[shared[0]]}, so they are not independent. Name groups that "
        "share nothing; or, if new groups will have the same images by chance, as with a blank "
        "frame, set `copies: keep`."
    ]


def _find_many_copies(table: ImageTable, settings: DataSettings) -> list[str]:
    """Object to many copies, since only the user knows whether each is a draw of its own."""
    copies = np.flatnonzero(table.is_copy)
    if settings.copies or len(copies) <= max(FEW_COPIES, FEW_COPIES_SHARE * len(table)):
        return []
    copy, original = table.names[copies[0]], table.names[table.originals[copies[0]]]
    return [
        f"{len(copies):,} of the {len(table):,} images repeat another, as {copy} does {original}. "
        "If they are duplicates, set `copies: group` to count each once. If they recur by "
        "themselves, as a camera's error screen does, set `copies: keep`."
    ]


def _find_one_class(table: ImageTable, settings: DataSettings) -> list[str]:
    if not table.classes or len(table.prior_classes) >= 2:
        return []
    return [
        f"Too little data in {settings.name}: the prior split has only the class "
        f"{format_list(table.prior_classes)}. Add images of the others, or set "
        "`label_column: none`."
    ]
