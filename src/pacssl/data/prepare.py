"""Decode a data set once, into the layout that `store` opens."""

import math
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from pacssl.data import named
from pacssl.data.decode import Shape
from pacssl.data.locate import list_files, read_source
from pacssl.data.scan import Moments, scan
from pacssl.data.shape import choose_shape
from pacssl.data.splits import split_sizes, stored_order
from pacssl.data.store import GROUPS, IMAGES, LABELS, MANIFEST, Manifest, checksums
from pacssl.errors import InputError
from pacssl.population import Population
from pacssl.settings.data import DataSettings
from pacssl.storage import Record, atomic, write_record


def prepare(
    settings: DataSettings,
    folder: Path,
    downloads: Path,
    provenance: Record,
    rehearsals: Path | None = None,
) -> Manifest:
    if settings.path is None:
        source = named.fetch(settings, downloads)
    else:
        source = read_source(list_files(settings), settings)
    shape = choose_shape(source, settings)
    image_bytes = math.prod(shape)
    moments = Moments(shape[2])

    # The order is known only once the copies are, so the pixels wait in a nameless file.
    with atomic(folder / IMAGES) as scratch, tempfile.TemporaryFile(dir=folder) as waiting:
        stored = min(source.count(), 2 * (settings.limit or source.count()))
        _check_space(folder, (source.count() + stored) * image_bytes)

        def keep(row: int, pixels: np.ndarray) -> None:
            waiting.seek(row * image_bytes)
            waiting.write(pixels.data)

        found = scan(source, shape, settings.skip_unreadable, keep)
        notes = source.notes + found.notes
        try:
            sizes = split_sizes(len(found.train), len(found.test), settings)
        except InputError as error:
            raise InputError(" ".join([str(error), *notes])) from error
        order = stored_order(found.train, found.test, settings)

        with scratch.open("wb") as images:
            header = {"descr": "|u1", "fortran_order": False, "shape": (len(order), *shape)}
            np.lib.format.write_array_header_1_0(images, header)
            for place, pixels in enumerate(_rows(waiting, order, shape)):
                images.write(pixels.data)
                if place < sizes["prior"]:
                    moments.add(pixels)
        # An old manifest must never describe new images.
        (folder / MANIFEST).unlink(missing_ok=True)

    labels, groups = source.labels()[order], np.arange(len(order))
    for name, array in {LABELS: labels, GROUPS: groups}.items():
        with atomic(folder / name) as scratch:
            np.save(scratch, array)
    manifest = Manifest(
        title=named.title(settings, source),
        classes=source.classes,
        shape=shape,
        sizes=sizes,
        units=sizes,
        population=Population(unit="first"),
        mean=moments.mean(),
        std=moments.std(),
        notes=notes,
        provenance=provenance,
        **checksums(folder, labels, groups, source.classes, sizes),
    )
    write_record(folder / MANIFEST, "dataset", manifest.model_dump(mode="json"))
    return manifest


def _rows(file: IO[bytes], order: np.ndarray, shape: Shape) -> Iterator[np.ndarray]:
    """Read, not mapped: mapped pages count against a cluster job's memory."""
    image_bytes = math.prod(shape)
    for row in order:
        file.seek(row * image_bytes)
        yield np.frombuffer(file.read(image_bytes), np.uint8).reshape(shape)


def _check_space(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"Preparing the images takes {needed / 1e9:,.1f} GB in {folder}, and "
            f"{free / 1e9:,.1f} GB are free. Free some space, or set a smaller `size`."
        )
