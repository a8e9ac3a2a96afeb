"""The real workflow on a miniature study: its results, and what reruns after a change."""

import json
import os
import re
import shutil

import pytest
from miniature import Project, numbers

from pacssl.cli.main import main
from pacssl.quantities import QUANTITIES

REPORT = {"results", "tables", "figures", "report"}
AFTER_PRIOR = {
    "pilot",
    "holdout",
    "posterior",
    "drawn",
    "measure",
    "probe",
    "sigma",
    "certificate",
} | REPORT


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("finished"))
    assert "Tables: results/mini/tables" in project.run()
    return project


@pytest.fixture
def project(finished, tmp_path):
    return Project(shutil.copytree(finished.folder, tmp_path / "a copy [1]"))


def test_training_helps_and_certificates_lie_above_test_values(finished):
    values = numbers(finished.study)
    assert values["test_loss"] < 0.8 * values["untrained_test_loss"]
    assert 0 < values["kl"] < 5
    assert values["n"] == 60
    for name, entry in QUANTITIES.items():
        for family in entry.families:
            assert values[f"{family}.{name}"] > values[entry.tested(family)]
    assert {"published.transfer", "published.squared_loss", "holdout.loss", "zeta"} <= set(values)
    assert (finished.study / "report.html").stat().st_size > 10_000
    assert main(["verify", str(finished.study)]) == 0


def test_every_record_says_what_made_it(finished):
    records = [json.loads(p.read_text()) for p in finished.study.glob("[pr]*/*/*.json")]
    (manifest,) = (json.loads(p.read_text()) for p in finished.study.glob("data/*/dataset.json"))
    assert len(records) == 9
    for record in records:
        assert record["format_version"] == 2
        assert record["provenance"]["data_checksum"] == manifest["checksum"]
        assert record["provenance"]["code"] and record["provenance"]["versions"]["torch"]


def test_snakemakes_own_report_builds(project):
    project.run("--report", "summary.html")
    assert "certificates.csv" in (project.folder / "summary.html").read_text()


def test_a_checkout_a_comment_or_moved_data_reruns_nothing(project):
    project.edit("training/loop.py", "\n# A comment.\n")
    os.renames(project.folder / "stripes.npz", project.folder / "moved" / "stripes.npz")
    for age, path in enumerate(sorted(project.study.rglob("*.*"))):
        os.utime(path, (1e9 - age, 1e9 - age))  # upstream files now look the newest
    moved = [{"name": "stripes", "path": "moved/stripes.npz"}]
    assert not project.pending(datasets=moved)
    shutil.rmtree(project.folder / ".snakemake")
    assert not project.pending(datasets=moved)


@pytest.mark.parametrize(
    ("module", "expected"),
    [
        ("report/figures.py", {"figures", "report"}),
        ("bounds/certified.py", {"certificate"} | REPORT),
        ("training/loop.py", {"prior"} | AFTER_PRIOR),
    ],
)
def test_an_edit_reruns_its_stages_even_without_snakemakes_notes(project, module, expected):
    shutil.rmtree(project.folder / ".snakemake")
    project.edit(module)
    assert set(project.pending()) == expected


def test_after_a_reworded_reader_every_costly_stage_reuses_its_result(project):
    stamps = {p: p.stat().st_mtime_ns for p in project.study.glob("*/*/*.safetensors")}
    project.edit("data/decode.py")
    output = project.run("--until", "certificate")
    assert "data: the code changed in data/decode.py" in output
    assert len(re.findall("reusing a kept result", output)) == 7
    assert stamps == {path: path.stat().st_mtime_ns for path in stamps}


def test_deleted_weights_are_noticed(project):
    next(project.study.glob("priors/*/prior.safetensors")).unlink()
    assert "prior" in project.pending()


def test_a_new_delta_needs_no_images(project):
    for path in project.study.rglob("*.npy"):
        path.unlink()
    assert set(project.pending(certificate={"delta": 0.01})) == {"certificate"} | REPORT


def test_deleted_images_and_certificates_are_remade_without_retraining(project):
    before = numbers(project.study)
    shutil.rmtree(project.study / "data")
    assert not project.pending()
    shutil.rmtree(next(project.study.glob("runs/*/certificates")))
    output = project.run("--until", "results", probe={"epochs": 3})
    assert set(re.findall(r"\(Rule: (\w+)\)", output)) == {
        "data",
        "probe",
        "certificate",
        "results",
    }
    assert numbers(project.study)["certified.loss"] == before["certified.loss"]


def test_a_new_grid_point_shares_its_prior_and_reruns_nothing_else(project):
    pending = project.pending(posterior={"epochs": [1, 2]})
    assert pending == dict.fromkeys(AFTER_PRIOR - {"pilot", "holdout"}, 1)


def test_a_table_as_the_target_gets_only_what_it_needs(project):
    more = {"experiments": [{"loss": {"beta": [0.5, 1]}}, {"loss": "simclr"}]}
    pending = project.pending("results/mini/tables/a6.tex", **more)
    assert pending == dict.fromkeys(
        ["twin_prior", "twin_posterior", "probe", "results", "tables"], 1
    )


def test_forcing_one_stage_reruns_those_after_it(project):
    shutil.rmtree(project.folder / ".snakemake")
    for path in project.study.glob("data/*/*"):
        path.touch()
    output = project.run("--forcerun", "sigma", "--until", "results")
    assert set(re.findall(r"\(Rule: (\w+)\)", output)) == {"sigma", "certificate", "results"}
    assert "reusing" not in output


def test_a_failed_run_names_its_step_and_is_marked_missing(project, capsys):
    diverging = {"prior": {"optimizer": "sgd", "learning_rate": 1e30}, "loss": {"name": "bt"}}
    output = project.run("--keep-going", experiments=[{}, diverging], succeeds=False)
    assert "is not finite at step" in output and "Traceback" not in output
    project.run(experiments=[{}, diverging], partial=True)
    assert main(["status", str(project.folder)]) == 0  # a run that leaves it out remembers it
    assert re.search("Failed: prior stripes-bt.*\n.* not finite at step", capsys.readouterr().out)
    runs = json.loads((project.study / "study.json").read_text())["runs"]
    assert [run["status"] for run in runs] == ["complete", "missing"]
    assert "missing" in (project.study / "tables" / "certificates.md").read_text()


def test_a_bad_setting_stops_before_any_job_without_a_traceback(project):
    output = project.run(prior={"epoch": 3}, succeeds=False)
    assert "prior.epoch: unknown key. Did you mean epochs?" in output
    assert "Traceback" not in output and "rule " not in output
