"""Merged cells, names without their zeros, and images with several classes."""

import json
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data.readers.support import labels_by_file, read

from pacssl.utils.errors import InputError

KINDS = ["ash"] * 4 + ["elm"] * 4 + ["oak"] * 4
NAMES = [f"{number:03}.png" for number in range(12)]
TRUTH = dict(zip(NAMES, KINDS, strict=True))


@pytest.fixture
def flat(root):
    for name in NAMES:
        (root / name).touch()
    return root


def test_merged_cells_of_an_open_document_fill_their_rows(flat):
    def cell(text, more=""):
        return f'<table:table-cell office:value-type="string"{more}><text:p>{text}</text:p></table:table-cell>'  # noqa: E501

    def row(*cells):
        gap = '<table:table-cell table:number-columns-repeated="2"/>'
        return f"<table:table-row>{gap}{''.join(cells)}</table:table-row>"

    rows = ['<table:table-row table:number-rows-repeated="3"><table:table-cell/></table:table-row>']
    rows.append(row(cell("class"), cell("photo")))
    for number, (name, kind) in enumerate(TRUTH.items()):
        merged = cell(kind, ' table:number-rows-spanned="4"')
        rows.append(row("<table:covered-table-cell/>" if number % 4 else merged, cell(name)))
    sheets = {"Notes": row(cell("none", ' table:number-rows-spanned="9"')), "Trees": "".join(rows)}
    content = "".join(f'<table:table table:name="{x}">{y}</table:table>' for x, y in sheets.items())
    with zipfile.ZipFile(flat / "survey.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f"<office:spreadsheet>{content}</office:spreadsheet>")
    assert labels_by_file(flat) == TRUTH


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("id,label", "{n},{kind}"),
        (",id,label", "{i},{n},{kind}"),
        ("row,id,y", "{i},{n:03},{kind}"),
    ],
)
def test_numbers_name_the_images_with_zeros_before_them(flat, header, row):
    rows = [row.format(i=i, n=11 - i, kind=KINDS[11 - i]) for i in range(12)]
    (flat / "t.csv").write_text("\n".join([header, *rows]))
    assert labels_by_file(flat) == TRUTH


def test_a_list_of_numbered_classes_labels_no_numbered_image(root):
    for name, kind in TRUTH.items():
        (root / kind).mkdir(exist_ok=True)
        (root / kind / name).touch()
    (root / "names.csv").write_text("id,label\n0,ash\n1,elm\n2,oak\n")
    assert labels_by_file(root) == TRUTH


def test_a_number_that_fits_two_images_is_refused(flat):
    (flat / "07.png").touch()
    (flat / "t.json").write_text(json.dumps([{"id": n, "label": x} for n, x in enumerate(KINDS)]))
    with pytest.raises(InputError, match="7 could be any of"):
        read(flat, labels="t.json")


SETS = {name: [kind] for name, kind in TRUTH.items()} | {"005.png": ["elm", "oak"]}
SETS["000.png"] = ["ash", "ash"]
BOXES = [(name, kind) for name, kinds in SETS.items() for kind in kinds]
SEVERAL = {
    "boxes.csv": "\n".join(["filename,class", *map(",".join, BOXES)]),
    "lists.jsonl": "\n".join(json.dumps({"file": x, "labels": y}) for x, y in SETS.items()),
    "lists.parquet": pa.table({"file": [*SETS], "labels": [*SETS.values()]}),
    "coco.json": json.dumps(
        {
            "images": [{"id": name, "file_name": name} for name in NAMES],
            "categories": [{"id": kind, "name": kind} for kind in set(KINDS)],
            "annotations": [{"image_id": name, "category_id": kind} for name, kind in BOXES],
        }
    ),
    "marks.csv": "file,ash,elm,oak\n"
    + "".join(f"{x},{'ash' in y},{'elm' in y},{'oak' in y}\n" for x, y in SETS.items()),
}


@pytest.mark.parametrize("file", SEVERAL)
def test_an_image_with_several_classes_is_named_and_can_be_left_out(flat, file):
    if file.endswith(".parquet"):
        pq.write_table(SEVERAL[file], flat / file)
    else:
        (flat / file).write_text(SEVERAL[file])
    settings = {"label_column": "one-hot"} if file == "marks.csv" else {}
    with pytest.raises(InputError, match=r"005\.png.* 1 image .*`exclude_labels: several-classes`"):
        read(flat, **settings)
    settings["exclude_labels"] = ["several-classes"]
    assert labels_by_file(flat, **settings) == {x: y for x, y in TRUTH.items() if x != "005.png"}
    assert read(flat, **settings).left_out == {"labelled several-classes": 1}
