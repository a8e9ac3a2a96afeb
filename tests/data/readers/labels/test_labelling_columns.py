"""Where the labels are, when a table or the folders leave room for doubt."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data.readers.support import read

from pacssl.data.image_table import VAL
from pacssl.utils.errors import InputError

KINDS = ["ash", "elm", "oak"] * 4


def labels(path, **settings):
    table = read(path, **settings)
    return [table.classes[label] for label in table.labels if label >= 0]


@pytest.fixture
def write_trees(root, save):
    """Write twelve images, named by a pattern, and a table with a row for each."""

    def write(pattern, table=None, header="", row=lambda i: ""):
        names = [pattern.format(i=f"{i:02}", half=i // 6, kind=KINDS[i]) for i in range(12)]
        for name in names:
            save(name)
        if table:
            lines = [f"{name},{row(i)}" for i, name in enumerate(names)]
            (root / table).write_text("\n".join([f"file,{header}", *lines]))

    return write


def one_hot(i):
    return ",".join(str(int(i % 3 == k)) for k in range(3))


def test_a_column_that_competes_with_the_folders_needs_a_choice(root, write_trees):
    write_trees("disk{half}/{i}.png", "t.csv", "tree_id,Wood", lambda i: f"t{i // 2},{KINDS[i]}")
    with pytest.raises(InputError, match=r"\(Wood\).*`label_column`.*top-folder"):
        read(root)
    assert labels(root, label_column="wood") == KINDS
    assert read(root, label_column="Wood").columns == {"tree_id": [f"t{i // 2}" for i in range(12)]}
    assert read(root, label_column="top-folder").classes == ["disk0", "disk1"]
    assert read(root, label_column="none").classes == []
    with pytest.raises(InputError, match="Choose one of: tree_id, Wood"):
        read(root, label_column="bark")


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("tree_id", lambda i: i // 2),
        ("height", lambda i: 480 + 32 * (i % 2)),
        ("number", lambda i: i % 3),
        ("wood,site", lambda i: f"{KINDS[i]},{'ab'[i // 6]}"),
    ],
)
def test_other_columns_leave_the_folders_their_classes(root, write_trees, header, row):
    write_trees("{kind}/{i}.png", "t.csv", header, row)
    assert labels(root) == sorted(KINDS)


@pytest.mark.parametrize(("pattern", "classes"), [("{i}.png", 0), ("{kind}/{i}.png", 3)])
@pytest.mark.parametrize("labels_file", [None, "t.csv"])
def test_a_table_of_groups_alone(root, write_trees, pattern, classes, labels_file):
    write_trees(pattern, "t.csv", "Forest", lambda i: f"{i // 6}{'.0' * (i % 2)}")
    table = read(root, group="forest", labels=labels_file)
    assert len(table.classes) == classes
    expected = [str(int(table.names[row][-6:-4]) // 6) for row in range(12)]
    assert table.columns == {"forest": expected}
    with (root / "t.csv").open("a") as file:
        file.write("\n00.png,7")
    with pytest.raises(InputError, match="one group for each image"):
        read(root, group="forest")


def test_one_hot_tables(root, write_trees):
    write_trees("{i}.png", "train.csv", "ash,elm,oak", one_hot)
    (root / "sample_submission.csv").write_text("file,label\n00.png,oak\n")
    assert labels(root) == KINDS and read(root).columns == {}
    write_trees("{i}.png", "train.csv", "ash,elm,oak", lambda i: one_hot(i) if i else "0,0,0")
    with pytest.raises(InputError, match="`label_column: one-hot`"):
        read(root)
    assert labels(root, label_column="one-hot") == KINDS[1:]
    write_trees("test/t{i}.png", "test.csv", "ash,elm,oak", one_hot)
    assert labels(root) == KINDS[1:] + KINDS


def test_several_findings_are_not_one_hot(root, write_trees):
    write_trees("tree{i}/a.png", "t.csv", "rot,moss", lambda i: f"{i % 2}.0,{i // 6}.0")
    for choice in (None, "one-hot"):
        with pytest.raises(InputError, match=r"Choose one (column )?with `label_column`"):
            read(root, label_column=choice)
    assert labels(root, label_column="rot") == ["0", "1"] * 6


@pytest.mark.parametrize(("title", "text"), [("caption", "tree{}"), ("x", "the tree at post {}")])
def test_captions_are_not_classes(root, write_trees, title, text):
    write_trees("{i}.png", "t.csv", title, text.format)
    assert read(root).classes == [] and "captions" in read(root).notes[0]
    assert len(read(root, label_column=title).classes) == 12


def test_a_side_file_labels_one_split(root, write_trees):
    write_trees("train/{kind}/images/{i}.png"), write_trees("val/images/v{i}.png")
    assert read(root).notes == ["Left out 12 unlabelled val images."]
    lines = [f"v{i:02}.png\t{i}\t{kind}\n" for i, kind in enumerate(KINDS)]
    (root / "val/val_annotations.txt").write_text("".join(lines))
    assert labels(root) == labels(root, label_column=3) == sorted(KINDS) + KINDS
    assert read(root).pool_sizes() == (12, 12) and read(root).given_splits[-1] == VAL


def test_nested_folders(root, write_trees, save):
    for name in ("leafy/ash", "leafy/elm", "needled/pine/scots"):
        save(f"train/{name}/1.png")
    with pytest.raises(InputError, match=r"top-folder` gives 2 .*leaf-folder` 3"):
        read(root)
    assert labels(root, label_column="top-folder") == ["leafy", "leafy", "needled"]
    assert labels(root, label_column="folder-path")[2] == "needled/pine/scots"
    assert read(root, group_pattern="/(.*)/").classes == ["leafy", "needled"]
    shutil.copytree(root / "train", root / "test")
    assert labels(root) == ["ash", "elm", "scots"] * 2


def test_numbered_inner_folders_are_not_classes(root, write_trees):
    write_trees("{kind}/tree{i}/1.png")
    assert labels(root) == sorted(KINDS) and "Took the top folders" in read(root).notes[0]


def test_json_lines(root, write_trees):
    write_trees("{i}.png")
    rows = [{"file_name": f"{i:02}.png", "label": x, "box": [1]} for i, x in enumerate(KINDS)]
    rows[1]["plot"] = 7
    (root / "metadata.jsonl").write_text("\r\n".join(map(json.dumps, rows)))
    assert labels(root) == KINDS
    assert read(root).columns == {"plot": ["", "7", *[""] * 10]}
    for text, message in {
        "[" * 100_000: "nested too deeply",
        "{}\n{": "line 2 is not",
        '{"file": "00.png", "labels": [1, 2]}': "holds lists",
    }.items():
        (root / "metadata.jsonl").write_text(text)
        with pytest.raises(InputError, match=message):
            read(root)


@pytest.mark.parametrize("prefix", ["../pictures", "{root}/pictures", "/elsewhere/pictures"])
@pytest.mark.parametrize("wrap", [str, lambda path: {"bytes": None, "path": path}])
def test_parquet_of_paths(root, write_trees, prefix, wrap):
    write_trees("pictures/{i}.png")
    cells = [wrap(f"{prefix.format(root=root)}/{i:02}.png") for i in range(12)]
    features = {"info": {"features": {"label": {"names": KINDS[:3]}}}}
    metadata = {"huggingface": json.dumps(features)}
    file = root / ("" if "elsewhere" in prefix else "tables") / "set.parquet"
    file.parent.mkdir(exist_ok=True)
    pq.write_table(pa.table({"image": cells, "label": [0, 1, 2] * 4}, metadata=metadata), file)
    assert labels(root) == labels(file) == labels(file.parent) == KINDS
    assert read(file).names[1] == "pictures/01.png"
    shutil.rmtree(root / "pictures")
    with pytest.raises(InputError, match="no paths that lead to image files"):
        read(file)


@pytest.mark.parametrize("format", ["npz", "parquet"])
def test_columns_of_packed_data(root, noise, format):
    columns = {"wood": KINDS, "plot": list(range(12))}
    if format == "npz":
        np.savez(root / "set.npz", images=noise(12, 8, 8), **columns)
    else:
        pq.write_table(pa.table({"image": [b"?"] * 12, **columns}), root / "set.parquet")
    assert read(root).classes == []
    table = read(root, label_column="wood", exclude_labels=["ash", "oak"])
    assert table.columns == {"plot": ["1", "4", "7", "10"]}
    assert labels(root, label_column="wood") == KINDS
    with pytest.raises(InputError, match="Choose one of: wood, plot"):
        read(root, label_column="bark")


def test_excluded_labels_take_their_images_with_them(root, write_trees):
    write_trees("{i}.png", "t.csv", "label", lambda i: f"{i % 3 - 1}.0")
    (root / "00.png").unlink()
    table = read(root, exclude_labels=-1)
    assert [file.name for file in table.pictures()] == [f"{i:02}.png" for i in range(12) if i % 3]
    assert (table.classes, table.names[2], table.missing) == (["0", "1"], "04.png", [])
    with pytest.raises(InputError, match=r"names 7, which no image has.*-1, 0, 1"):
        read(root, exclude_labels=7)


def test_the_order_of_images_does_not_depend_on_the_table(root, write_trees):
    write_trees("{i}.png")
    rows = [f"{i:02}.png,{KINDS[-i]}" for i in reversed(range(12))]
    (root / "t.csv").write_text("\n".join(rows))
    assert [file.name for file in read(root).pictures()] == [f"{i:02}.png" for i in range(12)]
