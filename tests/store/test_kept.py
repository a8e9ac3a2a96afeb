"""No change loses trained weights, and no damage reaches a number. The jobs run in this process."""

import json
import os
import shutil
from contextlib import chdir
from functools import wraps

import numpy as np
import pytest
from miniature import CONFIG, numbers, run_in_process, stripes, watch_training
from PIL import Image

from pacssl import InputError, load, verify
from pacssl.cli.main import main
from pacssl.report.results import read_results
from pacssl.stages import training
from pacssl.store import fingerprints
from pacssl.study.study import Study

PHOTOS = CONFIG | {
    "datasets": [{"name": "images", "path": "images", "prior_fraction": 0.6, "shuffled": True}],
    "prior": {"epochs": 2},
    "measure": {"passes": 2, "fixed_passes": 1, "test_passes": 1},
}


def write_photos(folder, seed=0):
    folder.mkdir(parents=True)
    images, labels = stripes(110, seed=seed)
    for index, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{index:03}.png")
    rows = (f"{index:03}.png,{'abc'[label]}\n" for index, label in enumerate(labels))
    (folder / "labels.csv").write_text("file,label\n" + "".join(rows))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    write_photos((folder := tmp_path_factory.mktemp("finished")) / "images")
    run_in_process(folder, PHOTOS)
    return folder


class StoredStudy:
    def __init__(self, folder, trained):
        self.home, self.folder, self.trained = folder, folder / "results" / "mini", trained

    def run(self, until="posterior", **config):
        """Run the study, and return the stages that trained."""
        self.trained.clear()
        run_in_process(self.home, PHOTOS | config, until)
        return self.trained

    def file(self, name):
        (path,) = (p for p in self.folder.rglob(name) if "kept" not in p.parts)
        return path

    def changes(self, **config):
        with chdir(self.home):
            return "\n".join(Study(PHOTOS | config).changes())

    def contents(self):
        return {path.read_bytes() for path in self.folder.rglob("*.safetensors")}


@pytest.fixture
def study(finished, tmp_path, monkeypatch):
    return StoredStudy(shutil.copytree(finished, tmp_path / "a copy"), watch_training(monkeypatch))


@pytest.fixture
def edit(monkeypatch):
    """Make a module of the package count as edited."""

    def edited(module):
        def read_edited(path, read=fingerprints._read_module):
            code = read(path)
            return code._replace(fingerprint="edited") if path == file else code

        file = fingerprints.PACKAGE / module
        assert file.is_file()
        monkeypatch.setattr(fingerprints, "_read_module", read_edited)
        fingerprints._fingerprint_function.cache_clear()

    yield edited
    fingerprints._fingerprint_function.cache_clear()


@pytest.mark.parametrize("change", ["add", "rename"])
def test_other_images_keep_the_old_weights_and_undoing_brings_them_back(study, change, capsys):
    old, weights = study.contents(), study.file("prior.safetensors").read_bytes()
    before = numbers(study.folder)
    first, new = study.home / "images" / "000.png", study.home / "images" / "new.png"
    table = (study.home / "images" / "labels.csv").read_text()
    if change == "add":
        Image.fromarray(stripes(1, seed=9)[0][0]).save(new)
        (study.home / "images" / "labels.csv").write_text(table + "new.png,a\n")
    else:
        first.rename(new)
        lines = table.replace("000.png", "new.png").splitlines(keepends=True)
        (study.home / "images" / "labels.csv").write_text("".join([lines[0], *lines[2:], lines[1]]))
    assert "data: the data's files changed" in study.changes()
    assert study.run() == ["prior", "posterior"]
    assert study.file("prior.safetensors").read_bytes() != weights and old < study.contents()

    new.unlink() if change == "add" else new.rename(first)
    (study.home / "images" / "labels.csv").write_text(table)
    assert study.run("results") == []
    assert study.file("prior.safetensors").read_bytes() == weights
    assert numbers(study.folder) == before

    everything, _ = study.contents(), capsys.readouterr()
    assert main(["prune", str(study.home)]) == 0
    assert capsys.readouterr().out.count(".safetensors") == 4 and study.contents() == everything
    assert main(["prune", str(study.home), "--delete"]) == 0
    assert study.contents() == old and not study.changes()


def test_a_failed_training_leaves_the_old_weights_in_place(study, edit, monkeypatch):
    weights = study.file("prior.safetensors").read_bytes()
    edit("training/trainer.py")

    @wraps(training.train_prior)
    def failing(context, **_):
        context.weights.write_bytes(b"half of the new weights")
        raise ZeroDivisionError

    monkeypatch.setattr(training, "train_prior", failing)
    with pytest.raises(ZeroDivisionError):
        study.run()
    assert study.file("prior.safetensors").read_bytes() == weights


def test_a_corrected_label_or_an_edited_reader_trains_nothing(study, edit):
    table, before = study.home / "images" / "labels.csv", numbers(study.folder)
    edit("data/decoding.py")
    assert "data: the code changed in data/decoding.py" in study.changes()
    assert study.run("results") == [] and numbers(study.folder) == before
    table.write_text(table.read_text().replace("1.png,a", "1.png,b").replace("2.png,c", "2.png,a"))
    assert study.run("results") == []
    after = numbers(study.folder)
    assert after["empirical.holdout.loss"] == pytest.approx(
        before["empirical.holdout.loss"], rel=0.2
    )
    assert (
        after["empirical.holdout.probe_squared_loss"]
        != before["empirical.holdout.probe_squared_loss"]
    )


def test_a_setting_that_the_record_lacks_counts_as_its_default(study):
    with chdir(study.home):
        (task,) = (t for t in Study(PHOTOS).tasks.values() if t.stage == "prior")
        del task.stored.provenance.settings["recipe"]["augment"]["rotation"]
        assert task.up_to_date
        task.stored.provenance.settings["recipe"]["augment"]["hue"] = 0.2  # a former default
        assert list(task.stored.changes(task.settings, None)) == [
            "recipe.augment.hue changed from 0.2 to 0.1"
        ]


def test_edited_training_code_retrains_unless_weights_are_kept(study, edit):
    edit("training/trainer.py")
    assert "prior: the code changed in training/trainer.py" in study.changes()
    assert not study.changes(keep_weights=True)
    study.file("posterior.json").unlink()
    assert study.run(keep_weights=True) == []
    assert study.run() == ["prior", "posterior"]


def test_deleted_weights_are_noticed_and_come_back(study):
    weights = study.file("posterior.safetensors").read_bytes()
    study.file("posterior.safetensors").unlink()
    assert "posterior.safetensors is missing" in study.changes()
    assert study.run() == [] and study.file("posterior.safetensors").read_bytes() == weights
    for path in study.folder.rglob("posterior*.safetensors"):
        path.unlink()
    assert study.run() == ["posterior"]


def test_another_folder_of_the_same_name_is_refused_and_a_moved_one_is_not(study, finished):
    write_photos(study.home / "other" / "images", seed=1)
    other = [PHOTOS["datasets"][0] | {"path": "other/images"}]
    with pytest.raises(InputError, match="holds other images"):
        study.run(datasets=other)
    shutil.copytree(study.home / "images", study.home / "moved" / "images")
    assert not study.changes(datasets=[other[0] | {"path": "moved/images"}])


def test_weights_can_be_read_by_others(study):
    mask = os.umask(0)
    os.umask(mask)
    assert study.file("prior.safetensors").stat().st_mode & 0o777 == 0o666 & ~mask


def test_zeroed_images_are_not_measured(study):
    images = np.load(study.file("images.npy"), mmap_mode="r+")
    images[70:80] = 0
    images.flush()
    with pytest.raises(InputError, match=r"images\.npy is damaged"):
        study.run("results", measure={"passes": 3})


@pytest.mark.parametrize("version", [1, 2])
def test_an_edited_measurement_is_not_certified(study, version):
    record = json.loads((path := study.file("measure.json")).read_bytes())
    record["measured"]["kl"] = 0.0
    if version == 1:  # which has no seal
        record = {k: v for k, v in record.items() if k != "seal"} | {"format_version": 1}
    path.write_text(json.dumps(record))
    with pytest.raises(InputError, match=r"measure\.json is damaged"):
        study.run("results", certificate={"delta": 0.01})
    path.unlink()
    assert study.run("results", certificate={"delta": 0.01}) == []
    assert verify(study.file("certified.loss.json")).kl > 0


def test_edited_results_are_not_tabulated(study):
    table = study.file("results.csv")
    table.write_text(table.read_text().replace("holdout.loss,", "holdout.loss,0"))
    with pytest.raises(InputError, match=r"results\.csv is damaged"):
        read_results(study.folder)


def test_without_the_long_measurement_the_fixed_networks_are_certified(study):
    before = numbers(study.folder)
    study.run("table", measure=PHOTOS["measure"] | {"passes": 0})
    after = numbers(study.folder)
    assert not [name for name in after if name.startswith(("certified", "published"))]
    assert after["empirical.drawn.loss"] == before["empirical.drawn.loss"]
    assert "drawn.top1_error" in load(study.folder, "drawn").certificates


def test_the_best_certificate_wins_a_search_and_stale_numbers_stay_out(study):
    search = {"prior": {"epochs": 2, "learning_rate": [1e-6, 1e-2]}}
    search |= {"measure": PHOTOS["measure"] | {"passes": 0}, "loss": "scl"}
    study.run("results", **search)
    entries = json.loads(study.file("study.json").read_bytes())["runs"]
    runs = (study.folder / "runs" / entry["name"] for entry in entries)
    bounds = [verify(run / "certificates" / "drawn.loss.json").bound for run in runs]
    assert len(set(bounds)) == 2
    assert [e["selected"] for e in entries] == [bound == min(bounds) for bound in bounds]
    study.run("results", **search, certificate={"delta": 0.01}, partial=True)
    entries = json.loads(study.file("study.json").read_bytes())["runs"]
    assert {e["status"] for e in entries} == {"stale"} and not numbers(study.folder)


def test_records_say_what_the_classes_set_and_when_uniformity_is_refuted(study):
    assert any("set λ" in text for text in verify(study.file("drawn.loss.json")).assumptions)
    table = study.home / "images" / "labels.csv"
    table.write_text(table.read_text().replace(",c", ",a").replace("000.png,a", "000.png,c"))
    rows = table.read_text().replace(",b", ",a").replace("001.png,a", "001.png,b")
    table.write_text(rows)
    study.run("results", certificate={"class_balance": "uniform", "delta": 0.3})
    assert not list(study.folder.rglob("drawn.squared_loss.json"))
    assert json.loads(study.file("study.json").read_bytes())["runs"][0]["shortfalls"]


@pytest.mark.parametrize(
    "name", ["results.csv", "report.html", "tables/a6.tex", "figures/bounds.png"]
)
def test_a_file_that_pacssl_did_not_write_is_not_replaced(study, name):
    (file := study.folder / name).parent.mkdir(exist_ok=True)
    file.write_text("mine")
    with pytest.raises(InputError, match=f"results/mini/{name} is in the way"):
        study.run("report")
    assert file.read_text() == "mine"


def test_only_its_own_outdated_tables_are_removed(study):
    study.run("table")
    mine = [study.folder / "tables" / name for name in ("notes.md", "a4.csv", "a6.tex")]
    for file in mine:
        file.write_text("mine")
    study.run("table", loss="simclr")
    assert {file.read_text() for file in mine} == {"mine"}
    assert not (study.folder / "tables" / "a6.csv").exists()
