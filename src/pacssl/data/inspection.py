"""What `pacssl inspect` shows: a description of a data set, and a contact sheet of its images."""

import math
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from pacssl.config.data_settings import DataSettings
from pacssl.data.decoding import Decoding
from pacssl.data.image_table import SPLITS, ImageTable
from pacssl.data.pipeline import complete_table
from pacssl.data.readers.detection import list_files, read_images
from pacssl.utils.output_files import EARLIER, Origin, OutputFiles
from pacssl.utils.storage import Record

SHEET_IMAGES = 64
_MIN_TILE, _MAX_TILE, _MARGIN = 96, 256, 4  # in pixels


def describe(settings: DataSettings, sheet: Path | None = None) -> Record:
    """Read a data set as `prepare` would, and return the object that `inspect --json` prints.

    Nothing is stored, and problems become `warnings`. `images`, `counts` and `mean` cover all
    images that are decoded, `sizes` those in a split, and `unlabelled` those that train without a
    label. A contact sheet is drawn if `sheet` is set.
    """
    table = read_images(list_files(settings))
    with complete_table(table, settings, storage=None) as (table, images):
        decoding, mean = images.decoding, images.mean_and_std(table.digests)[0]
    if sheet:
        _write_sheet(_draw_sheet(table, decoding), sheet)
    counts = np.bincount(table.labels[table.labels >= 0], minlength=len(table.classes))
    roles: dict[str, str | None] = dict.fromkeys(table.names)
    roles |= {table.names[row]: "prior" for row in table.prior_training.tolist()}
    for split in SPLITS:
        roles |= {table.names[row]: split for row in table.rows_of(split).tolist()}
    return {
        "format": table.format,
        "images": len(table),
        "distinct": table.count_distinct(),
        "groups": int(table.units.max()) + 1,
        "classes": table.classes,
        "labels_from": table.labels_from,
        "counts": dict(zip(table.classes, counts.tolist(), strict=True)),
        "shape": list(decoding.shape),
        "fit": decoding.fit,
        "mean": mean,
        "sizes": table.sizes,
        "units": table.unit_counts,
        "unlabelled": table.count_unlabelled_in_training(),
        "notes": table.notes,
        "warnings": table.problems,
        "roles": roles,
    }


def _draw_sheet(table: ImageTable, decoding: Decoding) -> Image.Image:
    """Draw images as they will be stored, class by class.

    They come from the prior split, at which one may look without biasing a certificate.
    """
    prior = table.rows_of("prior")
    shown = (prior if len(prior) else np.arange(len(table)))[:SHEET_IMAGES].tolist()
    wanted = set(shown)
    pictures = {row: picture for row, picture in enumerate(table.pictures()) if row in wanted}

    height, width, _ = decoding.shape
    scale = min(math.ceil(_MIN_TILE / max(height, width)), _MAX_TILE / max(height, width))
    tile_size = (round(width * scale), round(height * scale))
    resample = Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.BILINEAR
    step_x, step_y = tile_size[0] + _MARGIN, tile_size[1] + _MARGIN
    across = math.ceil(math.sqrt(len(shown)))
    sheet = Image.new("RGB", (across * step_x, math.ceil(len(shown) / across) * step_y), "gray")
    for place, row in enumerate(sorted(shown, key=table.labels.__getitem__)):
        tile = Image.fromarray(decoding.pixels(pictures[row]).squeeze()).resize(tile_size, resample)
        sheet.paste(tile, (place % across * step_x, place // across * step_y))
    return sheet


def _write_sheet(sheet: Image.Image, path: Path) -> None:
    """Save a sheet, without overwriting a file of the user's."""
    outputs = OutputFiles.at(
        path,
        "give --sheet another name",
        unlisted=_guess_origin,
        earlier_folder=f"{path.name}.{EARLIER}",
    )
    with outputs.replacing() as scratch:
        sheet.save(scratch / path.name)


def _guess_origin(file: Path) -> Origin:
    """Recognise an unlisted sheet by its gray margins. It is kept, as it may have been edited."""
    with suppress(OSError, Image.DecompressionBombError), Image.open(file) as image:
        gray = np.asarray(image) == 128
        has_margins = image.mode == "RGB" and gray[-_MARGIN:].all() and gray[:, -_MARGIN:].all()
        if has_margins and not gray[:_MARGIN].all():
            return "earlier"
    return "foreign"
