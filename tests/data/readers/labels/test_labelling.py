"""Labels from several sources, and marks that may mean no label."""

import pytest
from data.readers.support import (
    CLASS_FOLDERS,
    FLAT,
    NUMBERS,
    RELABELLED,
    STORAGE,
    TREES,
    TRUTH,
    csv,
    labels_by_file,
    read,
    write_leaves,
)

from pacssl.utils.errors import InputError


@pytest.mark.parametrize(
    "cells",
    [
        RELABELLED,
        {name: tree.upper() for name, tree in RELABELLED.items()},
        NUMBERS | {"leaf (00).png": 2},
        {name: TREES[number - 1] for name, number in NUMBERS.items()},
    ],
)
@pytest.mark.parametrize("pattern", [CLASS_FOLDERS, "set/{tree}/card{half}/{name}"])
def test_a_table_that_contradicts_the_folders_needs_a_choice(root, pattern, cells):
    write_leaves(root, pattern, {"t.csv": csv(cells)})
    with pytest.raises(InputError, match=r"disagree.*`label_column: top-folder`.*`labels: t.csv`"):
        read(root)
    assert labels_by_file(root, label_column="top-folder") == TRUTH
    assert labels_by_file(root, labels="t.csv") == {name: str(x) for name, x in cells.items()}
    assert read(root, labels="t.csv").labels_from == "the column label of t.csv"


@pytest.mark.parametrize(
    "other",
    [
        {"b.json": {"labels": RELABELLED}},
        {"b.csv": csv(RELABELLED, "file,second_opinion")},
        {"b.csv": csv(NUMBERS | {"leaf (00).png": 2})},
    ],
)
def test_tables_that_contradict_each_other_need_a_choice(root, other):
    write_leaves(root, FLAT, {"a.csv": csv(TRUTH)} | other)
    with pytest.raises(InputError, match=r"disagree on 1 image: leaf \(00\).png.*`labels`"):
        read(root)
    assert labels_by_file(root, labels="a.csv") == TRUTH


def test_sources_that_agree_need_no_choice(root):
    write_leaves(
        root, CLASS_FOLDERS, {"a.csv": csv(NUMBERS), "b.csv": csv(TRUTH), "labels.json": TRUTH}
    )
    assert labels_by_file(root) == TRUTH


def test_an_empty_column_does_not_make_storage_the_classes(root):
    write_leaves(root, STORAGE, {"t.csv": csv(dict.fromkeys(TRUTH, ",7"), "file,label,size")})
    with pytest.raises(InputError, match=r"No image has a label in the column label of t\.csv"):
        read(root)


def test_numbers_and_circumstances_do_not_compete_with_named_folders(root):
    cells = {name: f"{i // 2},{1 + i % 2},{'ab'[i % 2]}" for i, name in enumerate(TRUTH)}
    write_leaves(root, CLASS_FOLDERS, {"t.csv": csv(cells, "file,tree_no,weight,camera")})
    assert labels_by_file(root) == TRUTH


@pytest.mark.parametrize(
    ("classes", "mark", "count"),
    [(("EU", "SA"), "NA", 1), (("+", "*"), "-", 1), (("rice", "roti"), "nan", 8)],
)
def test_a_mark_that_may_be_a_class_needs_a_choice(root, classes, mark, count):
    cells = {x: mark if i < count else classes[i % 2] for i, x in enumerate(TRUTH)}
    write_leaves(root, FLAT, {"t.csv": csv(cells)})
    with pytest.raises(InputError, match=f"`keep_labels: {mark}`.*`exclude_labels: {mark}`"):
        read(root)
    assert list(labels_by_file(root, keep_labels=[mark]).values()).count(mark) == count
    assert read(root, exclude_labels=[mark]).left_out == {
        f"labelled {mark}": count,
    }


@pytest.mark.parametrize(("cells", "mark", "count"), [(TRUTH, "NA", 2), (NUMBERS, "NaN", 12)])
def test_plain_gaps_are_counted(root, cells, mark, count):
    write_leaves(root, FLAT, {"t.csv": csv(cells | dict.fromkeys([*cells][:count], mark))})
    table = read(root)
    assert (table.count_unlabelled(), len(table), len(table.classes)) == (count, 24, 3)
