"""The real workflow on a miniature study: its results, and what reruns after a change."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from miniature import CONFIG, PROJECT_CONFIG, ROOT, Project, numbers

from pacssl.cli.main import main
from pacssl.evaluation.quantities import QUANTITIES

OUTPUTS = {"results", "table", "figure", "report"}
OF_A_RUN = {"posterior", "drawn", "measure", "probe", "sigma", "certificate"}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("finished"))
    assert "results/mini/report.html" in project.run()
    return project


@pytest.fixture
def project(finished, tmp_path):
    return Project(shutil.copytree(finished.folder, tmp_path / "a {copy} [1]"))


def rules_run(output):
    return set(re.findall(r"\(Rule: (\w+)\)", output))


def weights(project):
    return {path: path.stat().st_mtime_ns for path in project.study.glob("*/*/p[ro]*.safetensors")}


def test_training_helps_and_certificates_lie_above_test_values(finished):
    values = numbers(finished.study)
    (manifest,) = finished.study.glob("data/*/dataset.json")
    assert json.loads(manifest.read_text())["sizes"]["test"] > 900
    assert values["test_loss"] < 0.8 * values["untrained_test_loss"]
    assert 0 < values["kl"] < 5
    for name, entry in QUANTITIES.items():
        for family in entry.families:
            assert values[f"{family}.{name}"] > values[entry.test_key(family)]
    assert {"published.transfer", "published.squared_loss", "holdout.loss", "zeta"} <= set(values)
    assert (finished.study / "report.html").stat().st_size > 10_000
    assert main(["verify", str(finished.study)]) == 0


def test_every_record_says_what_made_it(finished):
    records = [json.loads(p.read_text()) for p in finished.study.glob("[pr]*/*/*.json")]
    (manifest,) = (json.loads(p.read_text()) for p in finished.study.glob("data/*/dataset.json"))
    assert len(records) == 9
    for record in records:
        assert record["format_version"] == 4
        assert record["provenance"]["data_checksum"] == manifest["checksum"]
        assert record["provenance"]["code"] and record["provenance"]["versions"]["torch"]


def test_after_a_clean_run_snakemakes_summary_and_report_say_so(project):
    rows = [line.split("\t") for line in project.run("--summary").splitlines() if "\t" in line]
    assert len(rows) > 30 and {tuple(row[-2:]) for row in rows[1:]} == {("ok", "no update")}
    project.run("--report", "summary.html")
    assert "certificates.csv" in (project.folder / "summary.html").read_text()


@pytest.mark.parametrize("metadata", [True, False], ids=["with .snakemake", "without"])
def test_a_comment_a_copy_or_moved_or_deleted_data_reruns_nothing(project, metadata):
    project.edit("training/trainer.py", "\n# A comment.\n")
    os.renames(project.folder / "stripes.npz", project.folder / "{moved}" / "stripes.npz")
    for age, path in enumerate(sorted(project.study.rglob("*.*"))):
        os.utime(path, (1e9 - age, 1e9 - age))  # upstream files and scripts now look the newest
    shutil.rmtree(project.study / "data" if metadata else project.folder / ".snakemake")
    moved = PROJECT_CONFIG["datasets"][0] | {"path": "{moved}/stripes.npz"}
    assert not project.pending(datasets=[moved])


@pytest.mark.parametrize(
    ("module", "expected"),
    [
        ("report/figures/dot_plots.py", {"figure", "report"}),
        ("bounds/inequalities.py", {"certificate"} | OUTPUTS),
        ("models/encoder_settings.py", {"data", "prior", "pilot", "holdout"} | OF_A_RUN | OUTPUTS),
    ],
)
def test_an_edit_reruns_its_stages_even_without_snakemakes_metadata(project, module, expected):
    shutil.rmtree(project.folder / ".snakemake")
    project.edit(module)
    assert set(project.pending()) == expected


def test_keep_weights_decodes_and_trains_nothing_after_an_upgrade_of_code_and_rules(project):
    project.edit("models/encoder_settings.py")
    for rules in (project.folder / "workflow" / "rules").glob("*.smk"):
        rules.write_text(
            rules.read_text().replace("    params:\n", "    params:\n        new=1,\n")
        )
    pending = set(project.pending(keep_weights=True))
    assert "pilot" in pending and pending.isdisjoint({"data", "prior", "posterior"})


def test_deleted_images_and_certificates_are_remade_and_the_rest_is_reused(project):
    before, trained = numbers(project.study), weights(project)
    shutil.rmtree(project.study / "data")
    shutil.rmtree(next(project.study.glob("runs/*/certificates")))
    output = project.run("--until", "results", probe={"epochs": 3})
    assert "probe: probe.epochs changed from 2 to 3" in output
    assert len(re.findall("reusing a kept result", output)) == 7  # all but the probe
    assert numbers(project.study)["certified.loss"] == before["certified.loss"]
    assert weights(project) == trained


def test_a_new_grid_point_shares_its_prior_and_a_stage_is_a_target(project):
    assert project.pending("posteriors", "sigmas", posterior={"epochs": [1, 2]}) == dict.fromkeys(
        ["posterior", "sigma", "posteriors", "sigmas"], 1
    )


def test_a_table_as_the_target_gets_only_what_it_needs(project):
    more = {"experiments": [{"loss": {"beta": [0.5, 1]}}, {"loss": "simclr"}]}
    pending = project.pending("results/mini/tables/a6.tex", **more)
    assert pending == dict.fromkeys(["twin_prior", "twin_posterior", "probe", "table"], 1)


def test_deleting_all_output_spares_the_weights(project):
    trained = weights(project)
    (project.study / "tables" / "notes.md").write_text("mine")
    project.run("--delete-all-output")
    assert [path.name for path in (project.study / "tables").iterdir()] == ["notes.md"]
    assert not list(project.study.glob("*/*/prior.json"))
    assert project.run("posteriors").count("reusing a kept result") == 2
    assert weights(project) == trained


@pytest.fixture
def importer(project):
    """The manual's example of a module and of a new stage, around the finished study."""
    text = (ROOT / "docs" / "workflow.md").read_text(encoding="utf-8")
    os.renames(project.folder / "results", project.folder / "ssl" / "results")
    for name in ("Snakefile", "workflow", "config", "profiles"):
        os.renames(project.folder / name, project.folder / "pacssl-checkout" / name)
    shutil.copytree(project.folder / "pacssl-checkout" / "workflow", project.folder / "workflow")
    shutil.rmtree(project.folder / ".snakemake")
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", text, re.DOTALL):
        (project.folder / name).parent.mkdir(exist_ok=True)
        (project.folder / name).write_text(code.replace("results/demo", "results/mini"))
    return project


def test_as_a_module_it_serves_a_users_rules_and_leaves_their_triggers_alone(importer):
    study, paper = importer.folder / "ssl" / "results" / "mini", importer.folder / "paper.md"
    output = importer.run(
        "paper", "spreads", "--forcerun", "ssl_probe", "ssl_prior", budget="Brief."
    )
    assert {"ssl_probe", "ssl_table", "paper", "spread"} <= rules_run(output)
    assert re.findall(r"(\w+) for \S+ reusing", output) == ["prior", "posterior"]
    assert "Brief." in paper.read_text() and not (importer.folder / "results").exists()
    assert 0 < float(next(study.glob("runs/*/spread.txt")).read_text()) < 0.1
    snakefile = importer.folder / "Snakefile"
    snakefile.write_text(snakefile.read_text().replace("quantile=0.5", "quantile=0.9"))
    pending = importer.pending("paper", "spreads", budget="Short.")
    assert set(pending) == {"ssl_table", "paper", "spread", "spreads"}


def test_a_failed_run_names_its_step_and_is_marked_missing(project, capsys):
    diverging = {"prior": {"optimizer": "sgd", "learning_rate": 1e30}, "loss": {"name": "bt"}}
    output = project.run(
        "--keep-going", "certificates", experiments=[{}, diverging], succeeds=False
    )
    assert "is not finite at step" in output
    project.run(
        "results", "results/mini/tables/certificates.md", experiments=[{}, diverging], partial=True
    )
    assert main(["status", str(project.folder)]) == 0  # a run that leaves it out remembers it
    assert re.search("Failed: prior stripes-bt.*\n.* not finite at step", capsys.readouterr().out)
    runs = json.loads((project.study / "study.json").read_text())["runs"]
    assert [run["status"] for run in runs] == ["complete", "missing"]
    assert "missing" in (project.study / "tables" / "certificates.md").read_text()


def test_an_edit_during_a_run_and_a_users_files_among_the_certificates_survive(project):
    (run,) = project.study.glob("runs/*")
    notes, table = run / "certificates" / "notes.json", project.study / "tables" / "a6.tex"
    notes.write_text("mine")
    project.edit(  # a job that runs after planning stands in for the user
        "stages/certification.py", f"\nopen({str(table)!r}, 'w').write('mine')\n"
    )
    output = project.run(
        "results/mini/tables/a6.tex",
        "certificates",
        "--forcerun",
        "table",
        "--prioritize",
        "certificate",
        "--cores",
        "1",
        succeeds=False,
    )
    assert "certificate" in rules_run(output) and "a6.tex is in the way" in output
    assert table.read_text() == notes.read_text() == "mine"
    assert (project.study / "tables" / "a6.csv").exists()


def test_the_target_figures_includes_the_sweep(project):
    sweep = {"alphas": [1, 2], "experiments": [{"loss": "bt"}]}
    assert {"figure", "ratio_sweep"} <= set(project.pending("figures", sweep=sweep))


def test_snakemake_lists_a_changed_key_and_cannot_pass_it_off_as_current(project):
    def listed(kind, **config):
        lines = project.run("probes", "sigmas", "--list-changes", kind, **config).splitlines()
        return {line.rpartition("/")[2] for line in lines if line.startswith("results/")}

    project.edit_function("stages/evaluation.py", "estimate_sigma")
    assert listed("params", probe={"epochs": 3}) == {"probe.json"}
    assert listed("code", probe={"epochs": 3}) == {"sigma.json"}
    for options in (["--touch"], ["--rerun-triggers", "mtime", "params"]):
        output = project.run(*options, succeeds=False)
        assert re.search(
            f"{options[0]} .*sigma.json.*stages/evaluation.py.*keep_weights=true", output
        )
        assert "Traceback" not in output and not rules_run(output), output


def test_a_python_under_a_spaced_path_runs_jobs_with_typed_overrides(project, monkeypatch):
    (link := project.folder / "App's Support" / "venv").parent.mkdir()
    link.symlink_to(sys.prefix)
    monkeypatch.setattr(sys, "executable", str(link / "bin" / Path(sys.executable).name))
    measure = CONFIG["measure"] | {"units_per_draw": 4}
    options = ["--forcerun", "results", "--config", "measure={units_per_draw: null}"]
    assert rules_run(project.run("results", *options, measure=measure)) == {"results"}


def test_a_bad_setting_stops_before_any_job_without_a_traceback(project):
    output = project.run(prior={"epoch": 3}, succeeds=False)
    assert "prior.epoch: unknown key. Did you mean epochs?" in output
    assert "Traceback" not in output and "rule " not in output
