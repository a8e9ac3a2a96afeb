"""A study's jobs and `pacssl prune` spare the files that a user made or edited."""

import shutil
from pathlib import Path

import pytest
from miniature import CONFIG, ROOT, run_in_process, write_images

from pacssl import InputError, load, verify
from pacssl.cli.main import main
from pacssl.config.loading import read_config
from pacssl.study.study import Study

SMALL = CONFIG | {"prior": {"epochs": 1}, "measure": {"passes": 0, "test_passes": 1}}


STRICTER = SMALL | {"certificate": {"delta": 0.01}}


def contents(folder):
    files = (path for path in Path(folder).rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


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
