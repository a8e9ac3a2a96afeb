"""Parquet files give back the pixels and the labels that were put in."""

import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data.readers.support import ANIMALS, PACKED_LABELS, PACKED_SPLITS, assert_holds
from PIL import Image

from pacssl.utils.errors import InputError


def test_parquet(root, noise, prepared, save):
    images = noise(24, 8, 10, 3)
    cells = []
    for image in images:
        Image.fromarray(image).save(encoded := io.BytesIO(), "PNG")
        cells.append({"bytes": encoded.getvalue(), "path": None})
    features = {"img": {"_type": "Image"}, "label": {"names": ANIMALS, "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    save("data/preview.png")
    for split, rows in PACKED_SPLITS.items():
        table = pa.table({"img": cells[rows], "label": PACKED_LABELS[rows]}, metadata=metadata)
        pq.write_table(table, root / "data" / f"{split}-00000-of-00001.parquet")
    assert_holds(prepared(), images, ANIMALS)

    hidden = pa.table({"img": cells[20:], "label": [-1] * 4}, metadata=metadata)
    pq.write_table(hidden, root / "data" / "test-00000-of-00001.parquet")
    assert "Left out 4 unlabelled test images." in prepared().manifest.notes


@pytest.mark.parametrize("column", ["image.path", "about.source"])
def test_groups_show_in_the_nested_columns_of_parquet(root, noise, prepared, column):
    rows = []
    for row, image in enumerate(noise(90, 8, 8, 3)):
        Image.fromarray(image).save(encoded := io.BytesIO(), "PNG")
        rows.append({"image": {"bytes": encoded.getvalue()}, "about": {"tags": ["a", "b"]}})
        outer, inner = column.split(".")
        rows[-1][outer][inner] = f"tree {row // 3} view {row}.png"
    pq.write_table(pa.Table.from_pylist(rows), root / "all.parquet")
    with pytest.raises(InputError, match=f"--group {column} --group-pattern"):
        prepared()
    assert sum(prepared(group=column, group_pattern=r"\d+").manifest.units.values()) == 30
