"""Labels as spreadsheets and labelling tools save them, and files that must not pass unread."""

import json
import zipfile
from urllib.parse import quote

import numpy as np
import openpyxl
import pytest

from pacssl.config.data_settings import DataSettings
from pacssl.data.locate import read_source
from pacssl.data.readers.detection import list_files
from pacssl.utils.errors import InputError

TREES = ["ash", "elm", "oak"]
TRUTH = {f"leaf ({i:02}).png": TREES[i % 3] for i in range(24)}
NUMBERS = {name: TREES.index(tree) for name, tree in TRUTH.items()}
RELABELLED = TRUTH | {"leaf (00).png": "oak"}
STORAGE, CLASS_FOLDERS, FLAT = "card{half}/{name}", "{tree}/{name}", "my shots/{name}"


def read(path, **settings):
    settings = DataSettings(name="own", path=str(path), **settings)
    return read_source(list_files(settings), settings)


def labels(path, **settings):
    source = read(path, **settings)
    rows = zip(source.names(), source.labels(), strict=True)
    return {name[-13:]: source.classes[label] for name, label in rows if label >= 0}


def csv(cells, header="file,label", name=str):
    return "\n".join([header, *(f"{name(file)},{cell}" for file, cell in cells.items())])


@pytest.fixture
def lay(root):
    """Files that are named like images, which is all that finding their labels takes."""

    def write(pattern, files=None):
        placed = [pattern.format(name=x, tree=TRUTH[x], half=i // 12) for i, x in enumerate(TRUTH)]
        for name, content in (dict.fromkeys(placed, "") | (files or {})).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(content if isinstance(content, str) else json.dumps(content))

    return write


def test_a_workbook_with_a_title_merged_cells_and_a_sheet_for_each_split(root, lay):
    lay(STORAGE)
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    names = sorted(TRUTH, key=TRUTH.get)
    for split, files in {"Train": names[::2], "Test": names[1::2]}.items():
        sheet = book.create_sheet(split)
        for row in [
            ["Survey"],
            [],
            ["Photo", "Class", "Plot"],
            *([x, TRUTH[x], 7.0] for x in files),
        ]:
            sheet.append(row)
        sheet.merge_cells("B4:B7")
    book.save(root / "survey.xlsx")
    source = read(root)
    assert labels(root) == labels(root / "survey.xlsx") == TRUTH
    assert (source.count("test"), source.parts[0].columns) == (12, {"Plot": ["7"] * 12})
    assert "the column Class of survey.xlsx (Train)" in source.labels_from


def test_an_open_document_spreadsheet(root, lay):
    lay(STORAGE)
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = "".join(
        f"<table:table-row>{''.join(map(cell.format, row))}</table:table-row>"
        for row in [("Photo", "Class"), *TRUTH.items()]
    )
    with zipfile.ZipFile(root / "survey.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<table:table table:name="Leaves">{rows}</table:table>')
    assert labels(root) == TRUTH


def studio_task(name):
    def choice(tree):
        return [{"id": 1, "result": [{"type": "choices", "value": {"choices": [tree]}}]}]

    image = f"/data/upload/2/0a1b2c3d-{name}"
    return {
        "data": {"image": image},
        "annotations": choice(TRUTH[name]),
        "predictions": choice("x"),
    }


JSON_FORMS = {
    "mapping": TRUTH,
    "objects": {name: {"class": tree, "size": [8, 8]} for name, tree in TRUTH.items()},
    "records": {"version": 1, "items": [{"file": x, "labels": [y]} for x, y in TRUTH.items()]},
    "pairs": {"labels": list(TRUTH.items())},
    "numbered": {"classes": TREES, "labels": {x[:-4]: y for x, y in NUMBERS.items()}},
    "by class": {tree: [x for x in TRUTH if TRUTH[x] == tree] for tree in TREES},
    "by split": {"train": dict([*TRUTH.items()][:20]), "test": dict([*TRUTH.items()][20:])},
    "columns": {"file": [*TRUTH], "label": [*TRUTH.values()]},
    "pandas": {"file": dict(enumerate(TRUTH)), "label": dict(enumerate(TRUTH.values()))},
    "lines": "\n".join(json.dumps({"file": x, "label": y}) for x, y in TRUTH.items()),
    "label studio": list(map(studio_task, TRUTH)),
    "coco": {
        "images": [{"id": i, "file_name": name} for i, name in enumerate(TRUTH)],
        "annotations": [{"image_id": i, "category_id": y} for i, y in enumerate(NUMBERS.values())],
        "categories": [{"id": i, "name": tree} for i, tree in enumerate(TREES)],
    },
}


@pytest.mark.parametrize("form", JSON_FORMS)
def test_json(root, lay, form):
    lay(FLAT, {"export.json": JSON_FORMS[form]})
    assert labels(root) == TRUTH


@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        (FLAT, lambda x: f"/data/upload/1/9f8e7d6c-{x}"),
        (FLAT, lambda x: "9f8e7d6c-" + x.replace(" (", "_").replace(")", "")),
        (FLAT, lambda x: f"123e4567-e89b-42d3-a456-426614174000_{x}"),
        ("9f8e7d6c-{name}", str),
        (FLAT, lambda x: "/data/local-files/?d=" + quote(f"my shots/{x}", safe="")),
        (FLAT, lambda x: f"https://example.org/bucket/{quote(x)}?Expires=1&Signature=a%3D"),
        (FLAT, lambda x: f"D:\\old laptop\\{x}"),
    ],
)
def test_names_as_tools_write_them(root, lay, pattern, name):
    lay(pattern, {"export.csv": csv(TRUTH, "image,choice", name)})
    assert labels(root) == TRUTH


def test_a_date_is_no_hash(root):
    (root / "20240101-1.png").touch(), (root / "20240101-2.png").touch()
    (root / "t.csv").write_text("file,label\n20240101-1.png,a\n20240102-2.png,b\n")
    assert read(root).count() == 1 and "20240102-2.png" in read(root).missing[0]


@pytest.mark.parametrize(
    "table",
    [
        RELABELLED,
        {name: tree.upper() for name, tree in RELABELLED.items()},
        NUMBERS | {"leaf (00).png": 2},
        {name: TREES[number - 1] for name, number in NUMBERS.items()},
    ],
)
@pytest.mark.parametrize("pattern", [CLASS_FOLDERS, "set/{tree}/card{half}/{name}"])
def test_a_table_that_contradicts_the_folders_needs_a_choice(root, lay, pattern, table):
    lay(pattern, {"t.csv": csv(table)})
    with pytest.raises(InputError, match=r"disagree.*`label_column: top-folder`.*`labels: t.csv`"):
        read(root)
    assert labels(root, label_column="top-folder") == TRUTH
    assert labels(root, labels="t.csv") == {name: str(x) for name, x in table.items()}
    assert read(root, labels="t.csv").labels_from == "the column label of t.csv"


@pytest.mark.parametrize(
    "other",
    [
        {"b.json": {"labels": RELABELLED}},
        {"b.csv": csv(RELABELLED, "file,second_opinion")},
        {"b.csv": csv(NUMBERS | {"leaf (00).png": 2})},
    ],
)
def test_tables_that_contradict_each_other_need_a_choice(root, lay, other):
    lay(FLAT, {"a.csv": csv(TRUTH)} | other)
    with pytest.raises(InputError, match=r"disagree on 1 image: leaf \(00\).png.*`labels`"):
        read(root)
    assert labels(root, labels="a.csv") == TRUTH


def test_sources_that_agree_need_no_choice(root, lay):
    lay(CLASS_FOLDERS, {"a.csv": csv(NUMBERS), "b.csv": csv(TRUTH), "labels.json": TRUTH})
    assert labels(root) == TRUTH


@pytest.mark.parametrize(
    "files",
    [
        {
            "labels.csv": csv(
                dict.fromkeys(TRUTH, "oak,0.9,false,"), "file,label,confidence,abstain,set"
            )
        },
        {"a.json": [{"file": x, "label": "oak", "confidence": 1, "abstain": False} for x in TRUTH]},
        {"out/.pacssl": "", "out/t.csv": csv(RELABELLED), "out/figures/a.png": ""},
        {"copy/study.json": "", "copy/report.html": "", "copy/figures/a.png": ""},
    ],
)
@pytest.mark.parametrize(("pattern", "expected"), [(CLASS_FOLDERS, TRUTH), (FLAT, {})])
def test_our_own_output_is_never_data(root, lay, files, pattern, expected):
    lay(pattern, files)
    assert labels(root) == expected and read(root).count() == len(TRUTH)
    if len(files) == 1:
        with pytest.raises(InputError, match="predictions, and a certificate needs true labels"):
            read(root, labels=next(iter(files)))


@pytest.mark.parametrize(
    "files",
    [
        {"export.csv": csv(TRUTH, "image,choice", lambda x: f"other-{x[6:]}")},
        {"export.csv": csv(TRUTH, "image,tree", lambda x: f"other-{x[6:]}")},
        {"labels.txt": "\n".join(TRUTH.values())},
        {"labels.json": list(NUMBERS.values())},
        {"imagelabels.mat": "\0"},
        {"survey.xlsx": "cut short"},
        {
            "job.xml": "".join(
                f'<image name="{x}"><tag label="{y}"/></image>' for x, y in TRUTH.items()
            )
        },
        {f"labels/{name[:-4]}.txt": f"{number} 0.5 0.5 1 1" for name, number in NUMBERS.items()},
        {f"{name}.json": {"label": tree} for name, tree in TRUTH.items()},
    ],
)
@pytest.mark.parametrize(("pattern", "choice"), [(STORAGE, "top-folder"), (FLAT, "none")])
def test_unread_labels_stop_the_run(root, lay, files, pattern, choice):
    lay(pattern, files)
    with pytest.raises(InputError, match=f"looks like labels.*`label_column: {choice}`") as raised:
        read(root)
    assert str(raised.value).startswith(next(iter(files)))
    assert read(root, label_column=choice).count() == len(TRUTH)


@pytest.mark.parametrize(("pattern", "expected"), [(CLASS_FOLDERS, TRUTH), (FLAT, {})])
def test_other_files_need_no_flag(root, lay, pattern, expected):
    files = {
        "README.txt": "Labels: the folders.\n" + "\n".join(f"{x} by Kim" for x in TRUTH),
        "LICENSE": "CC0\n" * 50,
        "labelling notes.txt": "A leaf with lobes, as in leaf (02).png, is of an oak.\n" * 50,
        "classes.txt": "\n".join(TREES),
        "label_map.json": dict(enumerate(TREES)),
        "settings.json": "{ // not quite JSON",
        "make_labels.py": "print()\n" * 50,
        "files.json": [*TRUTH],
        "splits.json": {"train": [*TRUTH][:20], "test": [*TRUTH][20:]},
        "sums.txt": "\n".join(f"{i:032x} {x}" for i, x in enumerate(TRUTH)),
        "weights.csv": csv({x: 1 + i / 7 for i, x in enumerate(TRUTH)}, "file,weight"),
    }
    lay(pattern, files | {f"{name[:-4]}.txt": "a leaf on a table" for name in TRUTH})
    assert labels(root) == expected


def test_labels_beside_arrays_stop_the_run(root, noise):
    np.savez(root / "set.npz", images=noise(3, 8, 8))
    np.save(root / "labels.npy", range(3))
    with pytest.raises(InputError, match=r"labels\.npy looks like labels"):
        read(root)
    assert read(root, label_column="none").count() == 3


def test_an_empty_column_does_not_make_storage_the_classes(root, lay):
    lay(STORAGE, {"t.csv": csv(dict.fromkeys(TRUTH, ",7"), "file,label,size")})
    with pytest.raises(InputError, match=r"No image has a label in the column label of t\.csv"):
        read(root)


def test_numbers_and_circumstances_are_no_rivals_to_named_folders(root, lay):
    cells = {name: f"{i // 2},{1 + i % 2},{'ab'[i % 2]}" for i, name in enumerate(TRUTH)}
    lay(CLASS_FOLDERS, {"t.csv": csv(cells, "file,tree_no,weight,camera")})
    assert labels(root) == TRUTH


@pytest.mark.parametrize(
    ("classes", "mark", "count"),
    [(("EU", "SA"), "NA", 1), (("+", "*"), "-", 1), (("rice", "roti"), "nan", 8)],
)
def test_a_mark_that_may_be_a_class_needs_a_choice(root, lay, classes, mark, count):
    cells = {x: mark if i < count else classes[i % 2] for i, x in enumerate(TRUTH)}
    lay(FLAT, {"t.csv": csv(cells)})
    with pytest.raises(InputError, match=f"`keep_labels: {mark}`.*`exclude_labels: {mark}`"):
        read(root)
    assert list(labels(root, keep_labels=[mark]).values()).count(mark) == count
    assert read(root, exclude_labels=[mark]).excluded == {mark: count}


@pytest.mark.parametrize(("table", "mark", "count"), [(TRUTH, "NA", 2), (NUMBERS, "NaN", 12)])
def test_plain_gaps_are_counted(root, lay, table, mark, count):
    lay(FLAT, {"t.csv": csv(table | dict.fromkeys([*table][:count], mark))})
    source = read(root)
    assert (source.unlabelled, source.count(), len(source.classes)) == (count, 24 - count, 3)


@pytest.mark.parametrize("folder", ["no_label", "Unlabeled", "unsorted/card1", "to label"])
@pytest.mark.parametrize("pattern", [CLASS_FOLDERS, "labelled/{tree}/{name}"])
def test_a_folder_of_unlabelled_images_is_no_class(root, lay, pattern, folder):
    lay(pattern, {f"{folder}/{i}.png": "" for i in range(30)})
    source = read(root)
    assert labels(root) == TRUTH
    assert (source.unlabelled, source.labels_from) == (30, "the class folders")
    assert read(root, label_column="none").count() == 54


def test_such_a_folder_can_be_kept(root, lay):
    lay(CLASS_FOLDERS, {"unsorted/1.png": ""})
    assert read(root, keep_labels=["unsorted"]).classes == [*TREES, "unsorted"]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{}/scan ({}).png", "{}/scan ({})_mask.png"),
        ("{}/{}.png", "{}/{}_mask_2.png"),
        ("images/{}/{}.png", "masks/{}/{}.png"),
        ("{}/img_{}.png", "{}/GT/seg-{}.jpg"),
    ],
)
def test_masks_are_no_images(root, save, image, mask):
    for number, tree in enumerate(TREES):
        save(image.format(tree, number))
        save(mask.format(tree, number), np.uint8(255 * np.tri(32, k=number)))
    source = read(root)
    assert source.names() == [image.format(tree, number) for number, tree in enumerate(TREES)]
    assert source.classes == TREES and "3 masks" in source.notes[0]


def test_photos_of_masks_are_images(root, save):
    for name in ("mask/1.png", "mask/2.png", "bare/1.png", "bare/2.png"):
        save(name)
    assert read(root).classes == ["bare", "mask"]
