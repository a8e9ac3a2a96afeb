"""The splits and the classes that folders give."""

import pytest
from data.readers.support import CLASS_FOLDERS, TREES, TRUTH, labels_by_file, read, write_leaves


@pytest.mark.parametrize(
    ("folders", "classes", "train", "test"),
    [
        (["b", "a", "a/deeper"], ["a", "b"], 3, 0),
        (["10", "9"], ["9", "10"], 2, 0),
        (["."], [], 1, 0),
        (["export/images"], [], 1, 0),
        (["bus", "train"], ["bus", "train"], 2, 0),
        (["test_negative", "test_positive"], ["test_negative", "test_positive"], 2, 0),
        (["set/Train/a", "set/Train/b", "set/Test/a"], ["a", "b"], 2, 1),
        (["train/a", "train/b", "val/b"], ["a", "b"], 2, 1),
        (["train/a", "train/b", "val/b", "test/a"], ["a", "b"], 3, 1),
        (["train/a", "train/b", "valid/b", "test"], ["a", "b"], 2, 1),
        (["my_train/x/a", "my_train/x/b", "my_test/y/a"], ["a", "b"], 2, 1),
        (["train", "test"], [], 1, 1),
        (["train/images", "test/images"], [], 1, 1),
    ],
)
def test_layouts(root, save, folders, classes, train, test):
    for folder in folders:
        save(f"{folder}/1.PNG")
    table = read(root)
    assert (table.classes, *table.pool_sizes()) == (classes, train, test)
    for row, label in enumerate(table.labels):
        assert classes[label] in table.names[row].split("/") if classes else label == -1


@pytest.mark.parametrize("folder", ["no_label", "Unlabeled", "unsorted/card1", "to label"])
@pytest.mark.parametrize("pattern", [CLASS_FOLDERS, "labelled/{tree}/{name}"])
def test_a_folder_of_unlabelled_images_is_not_a_class(root, pattern, folder):
    write_leaves(root, pattern, {f"{folder}/{i}.png": "" for i in range(30)})
    table = read(root)
    assert labels_by_file(root) == TRUTH
    assert (table.count_unlabelled(), table.labels_from) == (30, "the class folders")
    assert len(read(root, label_column="none")) == 54


def test_a_folder_called_unsorted_can_be_kept_as_a_class(root):
    write_leaves(root, CLASS_FOLDERS, {"unsorted/1.png": ""})
    assert read(root, keep_labels=["unsorted"]).classes == [*TREES, "unsorted"]
