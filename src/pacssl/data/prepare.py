"""Store a data set's splits in the layout that `store` opens."""

import base64
import io
import math
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from pacssl.data import named, store
from pacssl.data.collection import Collection, collect
from pacssl.data.locate import list_files, read_source
from pacssl.data.scan import check_space
from pacssl.data.scan_cache import cached, for_now
from pacssl.data.store import Joined, Manifest
from pacssl.settings.data import DataSettings
from pacssl.storage import Record, atomic, digest, write_record

THUMBNAIL_SIDE = 64


def prepare(
    settings: DataSettings, folder: Path, downloads: Path, provenance: Record, *_: Path
) -> Manifest:
    if settings.path is None:
        source = named.fetch(settings, downloads)
    else:
        source = read_source(list_files(settings), settings)
    with atomic(folder / store.IMAGES) as scratch:
        own = settings.path and not settings.benchmark
        keeper = partial(cached, downloads, settings.path) if own else partial(for_now, folder)
        with collect(source, settings, keeper) as found:
            found.check()
            _write_images(found, scratch)
            joined = [] if settings.benchmark else _joined(found)
        # An old manifest must never describe new images.
        (folder / store.MANIFEST).unlink(missing_ok=True)

    cut, rows, decoded = found.division.cut, found.rows, found.scan.decoded
    # The prior split's classes come first.
    class_order = np.argsort(~found.known_classes, kind="stable")
    label_names = [source.classes[index] for index in class_order]
    labels = np.argsort(class_order)[rows.labels] if source.classes else rows.labels
    arrays = {
        store.LABELS: labels[cut.order],
        store.GROUPS: cut.groups,
        store.FAULTS: cut.faults,
        store.DIGESTS: rows.digests[cut.order],
    }
    for name, array in arrays.items():
        with atomic(folder / name) as scratch:
            np.save(scratch, array)
    # A name that is no text, as some file systems allow, could not be written.
    names = [rows.names[row].encode(errors="replace").decode() for row in cut.order]
    write_record(folder / store.NAMES, "names", {"names": names})
    mean, std = decoded.moments(found.scan.slots[cut.prior])
    if not len(cut.prior):
        mean, std = [0.5] * len(mean), [0.25] * len(std)
    manifest = Manifest(
        title=named.title(settings, source),
        classes=found.classes,
        other_classes=label_names[len(found.classes) :],
        shape=decoded.decoding.shape,
        sizes=cut.sizes,
        units=cut.units,
        prior_fraction=cut.prior_fraction,
        population=found.population,
        decoding=decoded.decoding,
        names=digest(names),
        mean=mean,
        std=std,
        notes=found.notes,
        joined=joined,
        provenance=provenance,
        **store.checksums(folder, arrays, label_names, cut.sizes),
    )
    write_record(folder / store.MANIFEST, "dataset", manifest.model_dump(mode="json"))
    return manifest


def _write_images(found: Collection, path: Path) -> None:
    order = found.division.cut.order
    shape = (len(order), *found.scan.decoded.decoding.shape)
    check_space(path.parent, math.prod(shape))
    with path.open("wb") as images:
        header = {"descr": "|u1", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(images, header)
        for row in order:
            images.write(found.pixels(row).data)


def _joined(found: Collection) -> list[Joined]:
    return [
        Joined(
            names=[found.rows.names[row].encode(errors="replace").decode() for row in sample],
            thumbnails=[_thumbnail(found.pixels(row)) for row in sample],
        )
        for sample in found.samples_of_copies()
    ]


def _thumbnail(pixels: np.ndarray) -> str:
    image, file = Image.fromarray(pixels.squeeze()), io.BytesIO()
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    image.save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()
