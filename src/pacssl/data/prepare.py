"""Decode a data set once, into the layout that `store` opens."""

import base64
import io
import math
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image

from pacssl.data import named
from pacssl.data.decode import Shape
from pacssl.data.groups import named_groups
from pacssl.data.locate import list_files, read_source
from pacssl.data.rehearsals import record_rehearsal, rehearsed
from pacssl.data.scan import ChannelCounts, scan
from pacssl.data.shape import choose_decoding
from pacssl.data.store import GROUPS, IMAGES, LABELS, MANIFEST, NAMES, Joined, Manifest, checksums
from pacssl.data.units import find_units
from pacssl.errors import InputError
from pacssl.settings.data import DataSettings
from pacssl.storage import Record, atomic, digest, write_record

THUMBNAIL_SIDE = 64


def prepare(
    settings: DataSettings,
    folder: Path,
    downloads: Path,
    provenance: Record,
    rehearsals: Path | None = None,
) -> Manifest:
    """`rehearsals` is a folder that remembers which images have served to choose a recipe."""
    if settings.path is None:
        source = named.fetch(settings, downloads)
    else:
        source = read_source(list_files(settings), settings)
    groups = named_groups(source, settings)
    decoding = choose_decoding(source, settings)
    shape = decoding.shape
    image_bytes = math.prod(shape)
    moments = ChannelCounts(shape[2])

    # The order is known only once the copies are, so the pixels wait in a nameless file.
    with atomic(folder / IMAGES) as scratch, tempfile.TemporaryFile(dir=folder) as waiting:
        stored = min(source.count(), 2 * (settings.limit or source.count()))
        _check_space(folder, (source.count() + stored) * image_bytes)

        def keep(row: int, pixels: np.ndarray) -> None:
            waiting.seek(row * image_bytes)
            waiting.write(pixels.data)

        found = scan(source, decoding, settings, keep)
        units = find_units(source, groups, found, settings)
        try:
            cut = units.cut(settings)
        except InputError as error:
            raise InputError(" ".join([str(error), *units.notes, *units.warnings])) from error
        warnings = units.warnings
        digests = found.digests[np.searchsorted(found.rows, cut.order)]
        if rehearsals and settings.rehearsal:
            record_rehearsal(rehearsals, settings.name, digests)
        elif rehearsals:
            warnings = warnings + rehearsed(rehearsals, digests, cut.sizes)
        joined = [
            Joined(
                names=[source.name(row) for row in sample],
                thumbnails=[_thumbnail(pixels) for pixels in _rows(waiting, sample, shape)],
            )
            for sample in units.samples
        ]

        with scratch.open("wb") as images:
            header = {"descr": "|u1", "fortran_order": False, "shape": (len(cut.order), *shape)}
            np.lib.format.write_array_header_1_0(images, header)
            for place, pixels in enumerate(_rows(waiting, cut.order, shape)):
                images.write(pixels.data)
                if place < cut.sizes["prior"]:
                    moments.add(pixels)
        # An old manifest must never describe new images.
        (folder / MANIFEST).unlink(missing_ok=True)

    labels = source.labels()[cut.order]
    for name, array in {LABELS: labels, GROUPS: cut.groups}.items():
        with atomic(folder / name) as scratch:
            np.save(scratch, array)
    # A name that is no text, as some file systems allow, could not be written.
    names = [source.name(row).encode(errors="replace").decode() for row in cut.order]
    write_record(folder / NAMES, "names", {"names": names})
    manifest = Manifest(
        title=named.title(settings, source),
        classes=source.classes,
        shape=shape,
        sizes=cut.sizes,
        units=cut.units,
        population=units.population,
        decoding=decoding,
        levels=source.levels,
        interpolation=settings.interpolation,
        names=digest(names),
        mean=moments.mean(),
        std=moments.std(),
        notes=units.notes,
        warnings=warnings,
        test_warnings=units.test_warnings,
        joined=joined,
        provenance=provenance,
        **checksums(folder, labels, cut.groups, source.classes, cut.sizes),
    )
    write_record(folder / MANIFEST, "dataset", manifest.model_dump(mode="json"))
    return manifest


def _thumbnail(pixels: np.ndarray) -> str:
    image, file = Image.fromarray(pixels.squeeze()), io.BytesIO()
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    image.save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


def _rows(file: IO[bytes], order: Iterable[int], shape: Shape) -> Iterator[np.ndarray]:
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
