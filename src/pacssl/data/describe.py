"""Read a data set as `prepare` would, and say what is there instead of storing it."""

import math
from contextlib import suppress
from itertools import compress
from pathlib import Path

import numpy as np
from PIL import Image

from pacssl.config.data_settings import DataSettings
from pacssl.data.collection import Collection, collect
from pacssl.data.locate import read_source
from pacssl.data.readers.detection import list_files
from pacssl.data.scan_cache import without_pixels
from pacssl.data.splits import SPLITS
from pacssl.utils.errors import InputError
from pacssl.utils.output_files import EARLIER, Origin, OutputFiles
from pacssl.utils.storage import Record

SHEET_IMAGES, _LEAST_TILE, _LARGEST_TILE, _MARGIN = 64, 96, 256, 4


def describe(settings: DataSettings, sheet: Path | None = None) -> Record:
    """`images`, `counts` and `mean` cover all readable images; `sizes` only those in a split."""
    source = read_source(list_files(settings), settings)
    with collect(source, settings, without_pixels) as found:
        rows, cut, decoded = found.rows, found.division.cut, found.scan.decoded
    warnings = found.division.objections
    if not warnings:
        try:
            found.check()
        except InputError as error:
            warnings = [str(error)]
    if sheet:
        write_sheet(found, sheet)
    counts = np.bincount(rows.labels + 1, minlength=len(source.classes) + 1)[1:]
    roles: dict[str, str | None] = dict.fromkeys(rows.names)
    splits = (split for split in SPLITS for _ in range(cut.sizes[split]))
    roles.update(zip((rows.names[row] for row in cut.order.tolist()), splits, strict=True))
    return {
        "format": source.format,
        "images": len(rows),
        "distinct": found.distinct,
        "groups": int(rows.units.max()) + 1,
        "classes": source.classes,
        "labels_from": source.labels_from,
        "counts": dict(zip(source.classes, counts.tolist(), strict=True)),
        "shape": list(decoded.decoding.shape),
        "fit": decoded.decoding.fit,
        "mean": decoded.moments(found.scan.slots)[0],
        "sizes": cut.sizes,
        "units": cut.units,
        "notes": found.notes,
        "warnings": warnings,
        "roles": roles,
    }


def write_sheet(found: Collection, path: Path) -> None:
    """Stored images, class by class. They are the prior split's, which one may look at freely."""
    prior, decoding = found.division.cut.prior, found.scan.decoded.decoding
    shown = (prior if len(prior) else np.arange(len(found.rows)))[:SHEET_IMAGES]
    wanted = np.isin(range(found.source.count()), found.scan.rows[shown])
    pictures = dict(zip(np.sort(shown), compress(found.source.pictures(), wanted), strict=True))
    height, width, _ = decoding.shape
    side = max(height, width)
    scale = min(math.ceil(_LEAST_TILE / side), _LARGEST_TILE / side)
    tile = (round(width * scale), round(height * scale))
    resample = Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.BILINEAR
    across, (right, down) = math.ceil(math.sqrt(len(shown))), np.add(tile, _MARGIN).tolist()
    sheet = Image.new("RGB", (across * right, math.ceil(len(shown) / across) * down), "gray")
    for place, row in enumerate(sorted(shown, key=found.rows.labels.__getitem__)):
        image = Image.fromarray(decoding.pixels(pictures[row]).squeeze()).resize(tile, resample)
        sheet.paste(image, (place % across * right, place // across * down))
    remedy, shelf = "give --sheet another name", f"{path.name}.{EARLIER}"
    with OutputFiles.at(path, remedy, unlisted=_unlisted, shelf=shelf).replacing() as scratch:
        sheet.save(scratch / path.name)


def _unlisted(file: Path) -> Origin:
    """A sheet without its list shows by its gray margins. It may have been drawn on."""
    with suppress(OSError, Image.DecompressionBombError), Image.open(file) as image:
        gray = np.asarray(image) == 128
        margins = image.mode == "RGB" and gray[-_MARGIN:].all() and gray[:, -_MARGIN:].all()
        if margins and not gray[:_MARGIN].all():
            return "earlier"
    return "foreign"
