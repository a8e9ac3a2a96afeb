"""Read a data set as `prepare` would, and say what is there instead of storing it."""

import numpy as np

from pacssl.data.locate import list_files, read_source
from pacssl.data.scan import Moments, scan
from pacssl.data.shape import choose_shape
from pacssl.data.splits import split_sizes
from pacssl.errors import InputError
from pacssl.settings.data import DataSettings
from pacssl.storage import Record


def describe(settings: DataSettings) -> Record:
    """`images`, `counts` and `mean` cover all readable images; `sizes` only the distinct ones."""
    source = read_source(list_files(settings), settings)
    shape = choose_shape(source, settings)
    moments = Moments(shape[2])
    readable = np.zeros(source.count(), bool)

    def keep(row: int, pixels: np.ndarray) -> None:
        readable[row] = True
        moments.add(pixels)

    found = scan(source, shape, settings.skip_unreadable, keep)
    notes = source.notes + found.notes
    try:
        sizes = split_sizes(len(found.train), len(found.test), settings)
    except InputError as error:
        sizes = None
        notes.append(str(error))
    counts = np.bincount(source.labels()[readable] + 1, minlength=len(source.classes) + 1)[1:]
    return {
        "format": source.format,
        "images": int(readable.sum()),
        "distinct": len(found.train) + len(found.test),
        "classes": source.classes,
        "counts": dict(zip(source.classes, counts.tolist(), strict=True)),
        "shape": list(shape),
        "mean": moments.mean(),
        "sizes": sizes,
        "notes": notes,
    }
