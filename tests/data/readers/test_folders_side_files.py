"""Files beside the images: labels must not pass unread, and the rest must not get in the way."""

import numpy as np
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
def test_the_output_of_pacssl_is_never_data(root, files, pattern, expected):
    write_leaves(root, pattern, files)
    assert labels_by_file(root) == expected and len(read(root)) == len(TRUTH)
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
def test_unread_labels_stop_the_run(root, files, pattern, choice):
    write_leaves(root, pattern, files)
    with pytest.raises(InputError, match=f"looks like labels.*`label_column: {choice}`") as raised:
        read(root)
    assert str(raised.value).startswith(next(iter(files)))
    assert len(read(root, label_column=choice)) == len(TRUTH)


@pytest.mark.parametrize(("pattern", "expected"), [(CLASS_FOLDERS, TRUTH), (FLAT, {})])
def test_other_files_need_no_flag(root, pattern, expected):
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
    write_leaves(root, pattern, files | {f"{name[:-4]}.txt": "a leaf on a table" for name in TRUTH})
    assert labels_by_file(root) == expected


def test_labels_beside_arrays_stop_the_run(root, noise):
    np.savez(root / "set.npz", images=noise(3, 8, 8))
    np.save(root / "labels.npy", range(3))
    with pytest.raises(InputError, match=r"labels\.npy looks like labels"):
        read(root)
    assert len(read(root, label_column="none")) == 3
