"""Read a data set as `prepare` would, and say what is there instead of storing it."""

import numpy as np

from pacssl.data.groups import named_groups
from pacssl.data.locate import list_files, read_source
from pacssl.data.scan import ChannelCounts, scan
from pacssl.data.shape import choose_decoding
from pacssl.data.units import find_units
from pacssl.errors import InputError
from pacssl.settings.data import DataSettings
from pacssl.storage import Record


def describe(settings: DataSettings) -> Record:
    """`images`, `counts` and `mean` cover all readable images; `sizes` only those in a split."""
    source = read_source(list_files(settings), settings)
    groups = named_groups(source, settings)
    decoding = choose_decoding(source, settings)
    shape = decoding.shape
    moments = ChannelCounts(shape[2])
    found = scan(source, decoding, settings, lambda _, pixels: moments.add(pixels))
    units = find_units(source, groups, found, settings)
    try:
        cut, notes = units.cut(settings), units.notes
    except InputError as error:
        cut, notes = None, [*units.notes, str(error)]
    counts = np.bincount(source.labels()[found.rows] + 1, minlength=len(source.classes) + 1)[1:]
    return {
        "format": source.format,
        "images": len(found.rows),
        "distinct": min(len(found.rows) - units.population.copies, len(np.unique(found.digests))),
        "groups": len(np.unique(units.groups)),
        "classes": source.classes,
        "counts": dict(zip(source.classes, counts.tolist(), strict=True)),
        "shape": list(shape),
        "mean": moments.mean(),
        "sizes": cut and cut.sizes,
        "units": cut and cut.units,
        "notes": notes,
        "warnings": units.warnings + units.test_warnings,
    }
