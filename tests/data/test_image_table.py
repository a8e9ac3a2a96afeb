"""Selecting rows keeps every column aligned."""

from dataclasses import fields

import numpy as np
from PIL import Image

from pacssl.config.data_settings import DataSettings
from pacssl.data.pipeline import complete_table
from pacssl.data.readers.detection import list_files, read_images


def test_unreadable_images_leave_every_column(root, noise):
    for row in range(20):
        exif = Image.Exif()
        exif[0x010F] = f"camera {row // 2}"
        Image.fromarray(noise(8, 8).astype(np.uint16)).save(root / f"{row:02}.png", exif=exif)
    (root / "07.png").write_bytes(b"")
    settings = DataSettings(name="own", path=str(root), group="exif-camera", skip_unreadable=True)
    with complete_table(read_images(list_files(settings)), settings, None) as (table, _):
        kept = [row for row in range(20) if row != 7]
    assert [file.name for file in table.pictures()] == table.names == [f"{r:02}.png" for r in kept]
    assert table.groups == table.columns["exif-camera"] == [f"camera {r // 2}" for r in kept]
    values = {field.name: getattr(table, field.name) for field in fields(table)}
    stale = [
        name for name, v in values.items() if isinstance(v, list | np.ndarray) and len(v) == 20
    ]
    assert stale == ["files"]
