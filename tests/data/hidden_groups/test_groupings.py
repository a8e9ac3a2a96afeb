"""An identifier that repeats stops the command, even where nothing else shows its groups."""

import re
import shlex
import string
import time
import uuid

import numpy as np
import pytest
from PIL import Image
from scenes import looks, shots

from pacssl.config.data_settings import DataSettings
from pacssl.data.groups import assign_groups, assign_units
from pacssl.data.hidden_groups.search import describe_hidden_groups
from pacssl.data.image_table import ImageTable
from pacssl.utils.arrays import digests_of
from pacssl.utils.errors import InputError

COUNT = 300
ROW = np.arange(COUNT)
SUBJECT = np.repeat(np.arange(40), np.resize([4, 11, 6, 9], 40))
SHOT = ROW - np.searchsorted(SUBJECT, SUBJECT)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def search(labels, names=None, columns=None, settings=None, given=0):
    """Return the message on hidden groups in a table of predictions without a single error."""
    columns = {title: list(map(str, cells)) for title, cells in (columns or {}).items()}
    are_files, names = bool(names), names or [f"row {row}" for row in ROW]
    settings = settings or DataSettings(name="own")
    table = ImageTable(
        names=names,
        digests=digests_of(map(str, ROW)),
        originals=ROW,
        labels=labels,
        given_splits=np.broadcast_to(given, COUNT),
        columns=columns,
        looks=np.zeros((COUNT, 1)),
        names_are_paths=are_files,
        predicted=labels,
    )
    return describe_hidden_groups(assign_units(assign_groups(table, settings)), settings.grouped_by)


def advised_settings(message):
    words = shlex.split(re.search(r"pass (.*) \(in a config", message)[1])
    flags = zip(words[::2], words[1::2], strict=True)
    return DataSettings(name="own", **{flag[2:].replace("-", "_"): value for flag, value in flags})


def check_remedy(labels, names=None, columns=None, subjects=SUBJECT):
    """Check that the advised setting gives exactly the subjects, and ends the complaints."""
    settings = advised_settings(search(labels, names, columns))
    cells = {title: list(map(str, cells)) for title, cells in (columns or {}).items()}
    table = ImageTable(names=names or list(map(str, ROW)), columns=cells)
    groups = assign_groups(table, settings).groups
    assert len(set(groups)) == len(set(zip(groups, subjects, strict=True))) == len(set(subjects))
    assert not search(labels, names, columns, settings)


def fields(rng, count):
    """Return `count` sets of the random pieces that names are made of."""

    def text(letters, length):
        return "".join(rng.choice(list(letters), length))

    return [
        {
            "uuid": uuid.UUID(bytes=rng.bytes(16), version=4),
            "hash": rng.bytes(12).hex(),
            "token": text(string.ascii_letters + string.digits + "-_", 11),
            "word": text(string.ascii_lowercase, 6),
            "title": "-".join(text(string.ascii_lowercase, 5) for _ in range(rng.integers(1, 6))),
            "time": time.strftime("%Y-%m-%d at %H.%M.%S", time.gmtime(17e8 + rng.integers(2e6))),
        }
        for _ in range(count)
    ]


@pytest.mark.parametrize(
    "form",
    [
        "{subject:05}_{shot:03}.png",
        "a_b_c_d_e_f_g_{subject}_{shot}.png",
        "{own[hash]}_P{subject}.png",
        "{shot}_P{subject}_left.png",
        "s{shot}p{subject}_left.png",
        "slide{subject}_x{x}_y{y}.png",
        "site/{subject}/a/b/c/{shot}.png",
        "patient{subject}_visit{x}/{y}.png",
        "C:\\scans\\pat{subject}\\{shot}.png",
        "P{subject:03}-{shot}",
        "{its[word]}{shot}.png",
        "{its[word]}/{own[hash]}.png",
        "tile_{its[uuid]}_{shot}.png",
        "Photo {its[time]}_jpg.rf.{own[hash]}.jpg",
        "{its[title]}_jpg.rf.{own[hash]}.jpg",
    ],
)
@pytest.mark.parametrize("place", ["names", "column"])
def test_an_identifier_is_found_in_any_part_of_a_name(rng, form, place):
    its, own = fields(rng, 40), fields(rng, COUNT)
    names = [
        form.format(subject=s, shot=k, x=k // 3, y=k % 3, its=its[s], own=own[row])
        for row, (s, k) in enumerate(zip(SUBJECT, SHOT, strict=True))
    ]
    labels = rng.integers(3, size=COUNT)
    if place == "names":
        check_remedy(labels, names)
    else:
        check_remedy(labels, columns={"source": [name.replace(" ", "_") for name in names]})


@pytest.mark.parametrize(
    ("title", "form"),
    [
        ("patient", "{0}"),
        ("Baum Nr.", "{0}"),
        ("caseid", "{0}"),
        ("lesionID", "{0}.0"),
        ("FrameOfReferenceUID", "1.2.{0}"),
        ("pond", "P{0}"),
        ("pond", "{0:04}"),
        ("pond", "7{0}1234"),
        ("column 1", "{1[hash]}"),
        ("farmer", "{1[word]}"),
    ],
)
def test_an_identifier_is_found_in_any_column_in_any_row_order(rng, title, form):
    subjects, its = rng.permutation(SUBJECT), fields(rng, 40)
    columns = {
        "age": rng.integers(60, size=COUNT),
        title: [form.format(s, its[s]) for s in subjects],
    }
    check_remedy(rng.integers(3, size=COUNT), columns=columns, subjects=subjects)


def test_plain_numbers_in_runs_are_identifiers(rng):
    check_remedy(rng.integers(3, size=COUNT), columns={"pond": rng.permutation(40)[SUBJECT]})


@pytest.mark.parametrize("patients", [ROW % 2, np.minimum(ROW, COUNT - 2)])
def test_two_patients_or_a_single_repeat_are_enough(rng, patients):
    check_remedy(rng.integers(3, size=COUNT), columns={"patient_id": patients}, subjects=patients)


def test_the_message_shows_two_images_and_what_they_share(rng):
    names = [f"{row:03}_P{subject}.png" for row, subject in enumerate(SUBJECT)]
    message = search(rng.integers(3, size=COUNT), names)
    first, second, value = re.search(r': (\S+) and (\S+) share "(P\d+)"', message).groups()
    assert first != second and {first, second} <= set(names)
    assert first.endswith(f"_{value}.png") and second.endswith(f"_{value}.png")


def test_named_groups_excuse_only_the_numbering_within_them(rng):
    labels, by_subject = rng.integers(3, size=COUNT), DataSettings(name="own", group="animal")
    columns = {"animal": SUBJECT, "visit_no": SHOT // 2, "slide": SHOT}
    assert not search(labels, None, columns, by_subject)
    coarser = search(labels, None, columns | {"litter_id": SUBJECT // 2}, by_subject)
    assert (
        advised_settings(coarser).group == "litter_id" and "remove your present setting" in coarser
    )
    crossing = search(labels, None, columns | {"cage_id": rng.permutation(SUBJECT)}, by_subject)
    assert "new column" in crossing and "cage_id" in crossing


@pytest.mark.parametrize(
    "form",
    [
        "{label}/{count}.png",
        "{count}_{label}.png",
        "{split}/n0{label}4/n0{label}4_{count:04}.JPEG",
        "batch{batch}/{label}/{in_batch}.png",
        "images_{batch:03}/ISIC_{row:07}.jpg",
        "{own[uuid]}.jpg",
        "{own[hash]}_{size}x{size}.jpg",
        "{own[token]}.jpg",
        "Screenshot {own[time]}.png",
        "{own[title]}-{row}.jpg",
        "{camera}{row:04}.JPG",
    ],
)
def test_repeats_in_the_names_of_independent_images_are_not_groups(rng, form):
    labels, splits, own = *rng.integers(3, size=(2, COUNT)), fields(rng, COUNT)
    names = [
        form.format(
            row=row,
            label=labels[row],
            split=("train", "val", "test")[splits[row]],
            count=np.sum(labels[:row] == labels[row]),
            batch=row // 30,
            in_batch=row % 30,
            size=64 * (1 + row % 7),
            camera=rng.choice(["IMG_", "DSC", "photo "]),
            own=own[row],
        )
        for row in ROW
    ]
    assert not search(labels, names, given=splits)


def test_repeats_in_the_columns_of_independent_images_are_not_groups(rng):
    labels = np.sort(rng.integers(20, size=COUNT))
    columns = {
        "age": rng.integers(18, 90, size=COUNT),
        "weight": rng.normal(size=COUNT).round(1),
        "class_id": labels,
        "species no": 100 + labels,
        "image_id": ROW - np.searchsorted(labels, labels),
        "case": rng.choice(["case", "control"], COUNT),
        "box": [f"[{x},{y},64,64]" for x, y in rng.integers(50, size=(COUNT, 2))],
        "length": [f"{length:.3f}mm" for length in 30 * rng.random(COUNT)],
        "url": [f"https://farm{row % 7}.example.org/{row % 40}/{row}.jpg" for row in ROW],
        "fold": ROW // 25,
        "step": ROW // 16,
        "tumour stage": rng.choice(["T1", "T2", "T3", "T4"], COUNT),
        "skin": rng.choice([f"type{k}" for k in range(6)], COUNT),
        "AgeBand": rng.choice(["18-39yrs", "40-64yrs", "65plus"], COUNT),
        "video": rng.choice(["yes", "no"], COUNT),
        "date": [f"2024-05-{day:02}" for day in rng.integers(1, 29, size=COUNT)],
        "body part": rng.choice(list(string.ascii_lowercase[:14]), COUNT),
        "lesion_id": np.where(ROW % 2, ROW.astype(str), "NA"),
    }
    assert not search(labels, columns=columns)


@pytest.mark.parametrize("form", ["{0}_{1:03}.jpg", "{0}/{0}.{1}.jpg", "{0} ({1}).png"])
def test_class_names_of_differing_word_counts_are_not_groups(rng, form):
    classes, labels = (
        ["cat", "sea lion", "red-eyed frog", "Boeing 737"],
        rng.integers(4, size=COUNT),
    )
    for counts in (ROW, [np.sum(labels[:row] == labels[row]) for row in ROW]):
        names = [form.format(classes[k], count) for k, count in zip(labels, counts, strict=True)]
        assert not search(labels, names)


def test_a_counter_in_brackets_may_start_again_for_each_word(rng):
    names = [f"{('download', 'images', 'photo')[row % 3]} ({row // 3}).jpg" for row in ROW]
    assert not search(rng.integers(3, size=COUNT), names)


def test_a_word_that_only_some_names_have_is_not_a_subject(rng):
    names = [f"P{s}{'_scan' * int(s % 7 == 0)}_{k}.png" for s, k in zip(SUBJECT, SHOT, strict=True)]
    check_remedy(rng.integers(3, size=COUNT), names)


def test_the_class_and_a_number_are_not_a_group_beside_the_named_ones(rng):
    labels = rng.integers(3, size=40)[SUBJECT]
    names = [f"{'abc'[labels[row]]}_{SHOT[row]}_P{SUBJECT[row]}.png" for row in ROW]
    assert not search(labels, names, settings=DataSettings(name="own", group_pattern=r"P\d+"))


def test_subjects_are_offered_before_a_number_that_follows_from_them(rng):
    names = [f"subject{s}/{k}.png" for s, k in zip(SUBJECT, SHOT, strict=True)]
    settings = advised_settings(
        search(rng.integers(3, size=COUNT), names, {"weight": 40 + SUBJECT})
    )
    assert settings.group_pattern and not settings.group


@pytest.mark.parametrize("form", ["2024-05-01 10:{0:02}:00", "9:{0:02}:07.5", "17145576{0:02}"])
def test_times_are_groups_only_if_their_rows_are_alike(rng, form):
    columns = {"logged": [form.format(s) for s in SUBJECT]}
    assert not search(rng.integers(3, size=COUNT), columns=columns)
    assert not search(ROW * 3 // COUNT, columns=columns)
    check_remedy(rng.integers(5, size=40)[SUBJECT], columns=columns)


def test_the_advice_works_for_odd_names_and_cells(rng):
    pieces = [
        "",
        "/",
        "\\",
        ".",
        "-",
        " ",
        "\n",
        "é",
        "\udcff",
        "٣",
        "0",
        "17",
        "1e999",
        "p",
        "(",
        "'",
    ]
    for _ in range(40):
        some = rng.choice(pieces, rng.integers(1, 6))
        names, cells = (["".join(rng.choice(some, rng.integers(1, 7))) for _ in ROW] for _ in "ab")
        labels, names = rng.integers(3, size=COUNT), [name or "x" for name in names]
        message = search(labels, names, {"note": cells}) or ""
        if "so pass --" in message and "\n" not in message:
            assert not search(labels, names, {"note": cells}, advised_settings(message))


def test_a_camera_shows_groups(root, rng, prepared):
    for row, image in enumerate(shots(rng, looks(rng, np.zeros(20, int))[ROW[:100] // 5])):
        exif = Image.Exif()
        exif.get_ifd(0x8769)[0xA431] = f"SN{row // 5}" if row else ""
        Image.fromarray(image).save(root / f"{rng.bytes(6).hex()}.png", exif=exif.tobytes())
    with pytest.raises(InputError, match="--group exif-camera"):
        prepared()
    assert sum(prepared(group="exif-camera").manifest.units.values()) == 21


@pytest.mark.parametrize(
    ("leaves", "splits"),
    [
        (["Apple/Golden", "Apple/Gala", "Pear", "Lime", "Lime/Key"], [""]),
        (["Milk-1.5", "Cream-40", "Butter", "Yoghurt-0.5"], [""]),
        (["Apple", "Pear", "Lime", "Melon"], ["train", "test"]),
    ],
)
def test_inner_folders_that_may_be_the_classes_are_asked_about(save, prepared, leaves, splits):
    for number in range(80):
        top, leaf = "ab"[number % 2], leaves[number // 2 % len(leaves)]
        save(f"./{splits[number // 40 % len(splits)]}/{top}/{leaf} {top}/{number}.png")
    save(f"./{splits[0]}/a/Rarity/1.png")
    save(f"./{splits[-1]}/b/Oddity/1.png")
    with pytest.raises(InputError, match=r"nested.*Set one of these"):
        prepared(independent=True)
    population = prepared(independent=True, label_column="top-folder").manifest.population
    assert (
        population.labels_from == f"the top folders, which hold {2 * len(leaves) + 2} leaf folders"
    )


def test_numbered_inner_folders_may_be_groups_or_classes(save, prepared):
    for number in range(120):
        save(f"{'ab'[number % 2]}/n{number % 12:03}/{number}.png")
    with pytest.raises(InputError, match=r"`label_column: leaf-folder` 12 .*--group-pattern"):
        prepared()
    manifest = prepared(label_column="leaf-folder").manifest
    assert (len(manifest.label_names), manifest.population.labels_from) == (12, "the leaf folders")
