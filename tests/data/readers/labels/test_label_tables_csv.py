"""Label tables in delimited text, as people save them."""

import pytest
from data.readers.support import read

from pacssl.config.data_settings import DataSettings
from pacssl.data.image_table import GIVEN_TEST, TRAIN
from pacssl.data.inspection import describe
from pacssl.utils.errors import InputError

PLAIN = "file,label\n1.png,été\n2.png,big dog\n"
EXPECTED = {"images/1.png": "été", "images/2.png": "big dog"}


def labels(path, **settings):
    table = read(path, **settings)
    pairs = zip(table.names, table.label_names(), strict=True)
    return {name: label for name, label in pairs if label}


@pytest.fixture
def labels_csv(root, save):
    save("images/1.png"), save("images/2.png")
    return root / "labels.csv"


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.encode(),
        PLAIN.encode("utf-8-sig"),
        PLAIN.replace(",", "\t").encode("utf-16"),
        PLAIN.replace(",", ";").replace("\n", "\r\n").encode("cp1252"),
        "1.png,été\n2.png,big dog".encode(),
        "My export\n\nLabel ; File ; Width\nété ; 1.PNG ; 8\n;;\nbig dog ; 2.png ; 8\n".encode(),
        ",id,class\n1,2,big dog\n2,1,été\n".encode(),
        'path,kind\nC:\\data\\images\\1.png,"été"\n./images/2.png,big dog\nTotal,2\n'.encode(),
    ],
)
def test_tables_as_people_save_them(root, labels_csv, content):
    labels_csv.write_bytes(content)
    assert labels(root) == labels(labels_csv) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN + "1.png,cat\n", "été on line 2 and as cat on line 4"),
        ("file,colour,kind\n1.png,red,a\n", r"several columns .*\(colour, kind\).*`label_column`"),
        ("file,label\n1.png,dog, big\n", "Line 2 .* more cells"),
        ("file,label\nother.png,a\n", "labels none of the images"),
    ],
)
def test_doubtful_tables_are_refused(root, labels_csv, content, message):
    labels_csv.write_text(content, encoding="utf-8")
    with pytest.raises(InputError, match=message):
        labels(root)


def test_missing_and_unlabelled_images_are_reported(root, labels_csv, save):
    save("images/3.png")
    labels_csv.write_text("file,label\ngone.png,1\n1.png,1.0\n2.png,2\n3.png,\n")
    with pytest.raises(InputError, match=r"gone\.png: named on line 2"):
        describe(DataSettings(name="own", path=str(root)))
    found = describe(DataSettings(name="own", path=str(root), skip_unreadable=True))
    assert found["counts"] == {"1": 1, "2": 1}
    assert "no label: images/3.png" in found["notes"][0]


def test_a_name_never_labels_another_folders_image(root, save):
    save("x/1.png"), save("y/1.png"), save("y/2.png")
    (root / "labels.csv").write_text("file,label\nx/1.png,a\ny/1.png,b\nx/2.png,a\n")
    assert labels(root) == {"x/1.png": "a", "y/1.png": "b"}
    (root / "labels.csv").write_text("file,label\n1.png,a\n")
    with pytest.raises(InputError, match="Write its whole path"):
        labels(root)


def test_one_table_for_each_split(root, save):
    save("train/1.png"), save("train/2.png"), save("test/1.png")
    (root / "train.csv").write_text("id,label\n1,a\n2,b\n")
    (root / "test.csv").write_text("id,label\n1,b\n")
    assert labels(root) == {"train/1.png": "a", "train/2.png": "b", "test/1.png": "b"}


def test_a_split_column_is_followed(root, labels_csv):
    labels_csv.write_text("file,split,label\n1.png,test,a\n2.png,train,a\n")
    table = read(root)
    assert table.names == ["images/2.png", "images/1.png"]
    assert list(table.given_splits) == [TRAIN, GIVEN_TEST]


def test_competing_tables_need_a_choice(root, labels_csv):
    labels_csv.write_text(PLAIN, encoding="utf-8")
    (root / "old.csv").write_text("file,label\n1.png,a\n2.png,b\n")
    with pytest.raises(InputError, match="Choose one with `labels`"):
        labels(root)
    assert labels(root, labels="labels.csv") == EXPECTED


def test_class_folders_outrank_a_table_of_other_facts(root, save):
    save("a/1.png"), save("b/2.png")
    (root / "sizes.csv").write_text("file,width\n1.png,8\n2.png,9\n")
    assert labels(root) == {"a/1.png": "a", "b/2.png": "b"}
