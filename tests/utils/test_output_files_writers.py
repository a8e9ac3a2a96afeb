"""Every command replaces only the files that pacssl wrote and nobody edited."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from miniature import stripes, write_images
from PIL import Image

from pacssl import InputError
from pacssl.cli.main import main
from pacssl.utils import output_files as written
from pacssl.utils.output_files import OutputFiles


def contents(folder):
    files = (path for path in Path(folder).rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def write(outputs, **texts):
    with outputs.replacing() as scratch:
        for stem, text in texts.items():
            (scratch / f"{stem}.txt").write_text(text)


@pytest.fixture
def outputs(tmp_path):
    outputs = OutputFiles.at(tmp_path / "a.txt", "go elsewhere", "b*.txt")
    write(outputs, a="1", b="1")
    return outputs


def test_own_files_are_replaced_or_removed_and_others_stay(outputs, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    write(outputs, a="2", c="2")
    assert contents(tmp_path) == {"a.txt": b"2", "c.txt": b"2", "notes.txt": b"mine"}


@pytest.mark.parametrize("name", ["a.txt", "b.txt", "b-copy.txt", "c.txt"])
@pytest.mark.parametrize("kind", ["file", "folder", "link"])
def test_nothing_changes_while_a_users_file_is_in_the_way(outputs, tmp_path, name, kind):
    (path := tmp_path / name).unlink(missing_ok=True)
    (tmp_path / "notes").write_text("mine")
    {"file": path.touch, "folder": path.mkdir, "link": lambda: path.symlink_to("notes")}[kind]()
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"{name} is in the way.*or go elsewhere"):
        write(outputs, a="2", c="2")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("step", ["write_record", "atomic"])
def test_an_interrupted_writer_can_run_again(outputs, tmp_path, monkeypatch, step):
    original = getattr(written, step)

    def interrupted(path, *more):
        result = original(path, *more)
        if path.name != "a.txt":
            raise KeyboardInterrupt
        return result

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(written, step, interrupted)
        write(outputs, a="2", b="2")
    assert set(contents(tmp_path).values()) == {b"2" if step == "atomic" else b"1"}
    write(outputs, a="3", b="3")
    assert contents(tmp_path) == {"a.txt": b"3", "b.txt": b"3"}


@pytest.mark.parametrize("name", ["sheet.png", "a [1].jpg"])
def test_a_sheet_replaces_an_unedited_sheet_and_no_photo(folder, name, capsys):
    write_images("stripes.npz", 60)
    command = ["inspect", "stripes.npz", "--sheet", name]
    assert main(command) == 0
    first = Path(name).read_bytes()
    assert main([*command, "--size", "8"]) == 0 and Path(name).read_bytes() != first
    for path in (name, f"photo-{name}"):
        Image.fromarray(stripes(1)[0][0]).save(path)
        photo = Path(path).read_bytes()
        assert main([*command[:-1], path]) == 1 and Path(path).read_bytes() == photo
        assert f"{path} is in the way" in capsys.readouterr().err


def test_a_sheet_without_its_list_is_moved_aside(folder, capsys):
    write_images("stripes.npz", 60)
    assert main(["inspect", "stripes.npz", "--sheet", "sheet.png"]) == 0
    first, _ = Path("sheet.png").read_bytes(), capsys.readouterr()
    Path(".sheet.png.pacssl").unlink()
    assert main(["inspect", "stripes.npz", "--sheet", "sheet.png", "--size", "8", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["images"] == 60
    assert contents("sheet.png.earlier") == {"1/sheet.png": first}


def test_certify_moves_an_edited_result_aside_with_its_list_or_without(folder):
    clean = np.random.default_rng(0).normal(size=(60, 3))
    np.savez("rows.npz", clean=clean, labels=clean.argmax(1))
    out = Path("certificates")
    assert main(["certify", "rows.npz"]) == 0
    for number in ("1", "2"):
        (out / "predictions.csv").write_text(number)
        assert main(["certify", "rows.npz"]) == 0
        assert (out / "earlier" / number / "predictions.csv").read_text() == number
        shutil.rmtree(out / ".pacssl")
    assert "predictions.csv" in json.loads((out / "certify.json").read_bytes())["files"]


def test_init_replaces_neither_a_file_nor_a_link(folder):
    Path("mine.yaml").write_text("mine")
    Path("link.yaml").symlink_to("unmounted/config.yaml")
    assert [main(["init", name]) for name in ("mine.yaml", "link.yaml")] == [1, 1]
    assert Path("mine.yaml").read_text() == "mine" and Path("link.yaml").is_symlink()
