"""Every writer replaces only what pacssl wrote and nobody edited."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from miniature import CONFIG, ROOT, run_in_process, stripes, write_images
from PIL import Image

from pacssl import InputError, load, verify
from pacssl.cli.main import main
from pacssl.config.loading import read_config
from pacssl.jobs.triggers import changes_by_trigger, check_rerun_triggers
from pacssl.study.study import Study
from pacssl.utils import output_files as written
from pacssl.utils.output_files import OutputFiles

SMALL = CONFIG | {"prior": {"epochs": 1}, "measure": {"passes": 0, "test_passes": 1}}
STRICTER = SMALL | {"certificate": {"delta": 0.01}}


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


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    write_images((folder := tmp_path_factory.mktemp("finished")) / "stripes.npz", 200)
    run_in_process(folder, SMALL)
    return folder


@pytest.fixture
def run(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(finished, tmp_path / "a [copy]"))
    return next(Path().glob("results/mini/runs/*"))


def test_new_certificates_leave_a_users_files_beside_them(run):
    mine = ["certificates/notes.json", "certificates/signed/holdout.pdf", "review.csv"]
    for name in mine:
        (run / name).parent.mkdir(exist_ok=True)
        (run / name).write_text("mine")
    run_in_process(Path(), STRICTER)
    assert [(run / name).read_text() for name in mine] == ["mine"] * 3
    assert load(run, "drawn").certificates["drawn.loss"].delta == 0.01
    assert not (run / "earlier").exists()


@pytest.mark.parametrize(
    "name", ["predictions.csv", "certificates/drawn.loss.json", "certificates/drawn.loss.old.json"]
)
def test_an_edited_file_of_a_run_stops_only_the_plan_that_would_replace_it(run, name):
    with (run / name).open("a") as file:
        file.write("\n")
    before = contents(run)
    assert Study(SMALL).tasks["certificate", run.name].up_to_date
    with pytest.raises(InputError, match=f"{name} is in the way"):
        Study(STRICTER | {"measure": {"passes": 1}})
    assert contents(run) == before


def test_files_that_version_3_did_not_list_are_moved_and_those_it_did_are_replaced(run):
    study = run.parents[1]
    for listing in study.rglob(".*.written"):
        listing.unlink()
    (run / "predictions.csv").write_text("perhaps edited")
    before = contents(run / "certificates") | {"predictions.csv": b"perhaps edited"}
    run_in_process(Path(), STRICTER)
    assert contents(run / "earlier" / "1") == before and not (study / "earlier").exists()
    assert verify(run / "certificates" / "drawn.loss.json").delta == 0.01


@pytest.mark.parametrize("release", ["release-1", "release-2"])
def test_a_rerun_loses_no_output_of_an_earlier_release(release, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests" / "fixtures" / release, tmp_path / "home"))
    shutil.copy(ROOT / "tests" / "fixtures" / "release-1" / "stripes.npz", ".")
    (tables := Path("results/finished/tables")).mkdir(exist_ok=True)
    for name in ("b4.tex", "certificates.md"):  # one that this config cannot make, and one it can
        (tables / name).write_text(f"perhaps edited {name}")
    before = contents(tables.parent)
    shown = {data for name, data in before.items() if name.endswith((".csv", ".tex", ".md"))}
    run_in_process(Path(), read_config(Path("config.yaml")) | {"keep_weights": True}, "table")
    assert shown <= set(contents(tables.parent).values())
    assert "drawn" in (tables / "certificates.md").read_text() and not (tables / "b4.tex").exists()


def test_changes_are_sorted_by_snakemakes_triggers(run):
    write_images("stripes.npz", 201)
    tasks = {task.stage: task for task in Study(STRICTER).wanted()}
    assert changes_by_trigger(tasks["data"])["input"] == ["the data's files changed"]
    for stage in ("data", "results"):
        check_rerun_triggers(tasks[stage], {"mtime"})
    with pytest.raises(InputError, match=r"leaves out `params`.*delta changed from 0.04 to 0.01"):
        check_rerun_triggers(tasks["certificate"], {"mtime", "code"})


def test_prune_deletes_only_superseded_files_that_pacssl_named_and_nobody_edited(run):
    kept = next(Path().glob("results/mini/priors/*/kept"))
    before = {path.name for path in kept.glob("[!.]*")}
    write_images("stripes.npz", 220)
    run_in_process(Path(), SMALL, "pilot")
    current = {path.name for path in kept.glob("[!.]*")} - before
    (weights,) = (kept / name for name in before if name.startswith("prior") and "tensors" in name)
    (edited,) = (kept / name for name in before if name.startswith("pilot") and "tensors" in name)
    copies = ["prior-my-favourite.safetensors", f"prior-{'0' * 16}.safetensors"]
    copies += [f"{weights.stem}.onnx", f"{weights.name}.bak", "prior-mine.checkpoint"]
    for name in copies:
        shutil.copy(weights, kept / name)
    shutil.copy(weights.with_suffix(".json"), kept / "prior-my-favourite.json")
    edited.write_bytes(b"mine")
    (kept / "prior-notes").mkdir()
    everything = {path.name for path in kept.glob("[!.]*")}
    assert main(["prune", "--delete"]) == 0
    gone = everything - {path.name for path in kept.glob("[!.]*")}
    assert len(current) == 4 and gone == {weights.name, f"{weights.stem}.json"}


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
