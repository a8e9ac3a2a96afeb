"""Label tables as spreadsheets and labelling tools save them."""

import json
import zipfile
from urllib.parse import quote

import openpyxl
import pytest
from data.readers.support import (
    FLAT,
    NUMBERS,
    STORAGE,
    TREES,
    TRUTH,
    csv,
    labels_by_file,
    read,
    write_leaves,
)


def test_a_workbook_with_a_title_merged_cells_and_a_sheet_for_each_split(root):
    write_leaves(root, STORAGE)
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
    table = read(root)
    assert labels_by_file(root) == labels_by_file(root / "survey.xlsx") == TRUTH
    assert (table.pool_sizes()[1], table.columns) == (12, {"Plot": ["7"] * 24})
    assert "the column Class of survey.xlsx (Train)" in table.labels_from


def test_an_open_document_spreadsheet(root):
    write_leaves(root, STORAGE)
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = "".join(
        f"<table:table-row>{''.join(map(cell.format, row))}</table:table-row>"
        for row in [("Photo", "Class"), *TRUTH.items()]
    )
    with zipfile.ZipFile(root / "survey.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<table:table table:name="Leaves">{rows}</table:table>')
    assert labels_by_file(root) == TRUTH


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
def test_json(root, form):
    write_leaves(root, FLAT, {"export.json": JSON_FORMS[form]})
    assert labels_by_file(root) == TRUTH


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
def test_names_as_tools_write_them(root, pattern, name):
    write_leaves(root, pattern, {"export.csv": csv(TRUTH, "image,choice", name)})
    found = labels_by_file(root)
    assert {file.removeprefix("9f8e7d6c-"): tree for file, tree in found.items()} == TRUTH


def test_a_date_is_not_taken_for_an_upload_hash(root):
    (root / "20240101-1.png").touch(), (root / "20240101-2.png").touch()
    (root / "t.csv").write_text("file,label\n20240101-1.png,a\n20240102-2.png,b\n")
    assert read(root).label_names() == ["a", ""] and "20240102-2.png" in read(root).missing[0]
