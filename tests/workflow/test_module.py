"""The workflow as a `module` of another one: from a folder, by `gitfile()` and by `github()`."""

import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import version

import pytest
from miniature import CONFIG, ROOT, run_in_process, write_images

HOST = "git.invalid"
FROM_GITHUB = f'github("lab/pacssl", host="{HOST}", path="workflow/Snakefile", tag="same")'
SHORT = CONFIG | {"prior": {"epochs": 1}, "measure": {"passes": 0, "test_passes": 1}}
OWN_RULE = '\nrule mine:\n    output: touch("mine.txt")\n'


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The workflow in git. The tag `same` has the library's rules, and `other` has other ones."""
    folder = tmp_path_factory.mktemp("host") / "lab" / "pacssl"
    for name in ("workflow", "config"):
        shutil.copytree(ROOT / name, folder / name)
    shutil.copy(ROOT / "Snakefile", folder)

    def git(*arguments):
        author = ["-c", "user.name=Test", "-c", f"user.email=test@{HOST}"]
        environment = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
        subprocess.run(["git", *author, *arguments], cwd=folder, env=environment, check=True)

    def commit(tag):
        git("add", ".")
        git("commit", "--message", tag)
        git("tag", tag)

    git("init")
    commit("same")
    rules = folder / "workflow" / "rules" / "evaluation.smk"
    rules.write_text(rules.read_text().replace("measure_prior_mean", "measure_drawn_network"))
    commit("other")
    git("rm", "-r", ".")  # so that no file can be read but through git
    return folder


@pytest.fixture
def snakemake(folder, repository):
    """Runs a Snakefile, with git told to read HOST from a folder, and to use no network."""
    environment = os.environ | {
        "GIT_ALLOW_PROTOCOL": "file",
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"url.{repository.parents[1].as_uri()}/.insteadOf",
        "GIT_CONFIG_VALUE_0": f"https://{HOST}/",
        "GITHUB_TOKEN": "",
        "XDG_CACHE_HOME": str(folder / "cache"),
    }

    def run(snakefile, *arguments, succeeds=True):
        (folder / "Snakefile").write_text(snakefile)
        command = [sys.executable, "-m", "snakemake", "--cores", "1", *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def module(name, source, config):
    return (
        f"\nmodule {name}:\n    snakefile: {source}\n    config: {config}\n    prefix: {name!r}\n"
        f"\nuse rule * from {name} as {name}_*\n"
    )


def gitfile(repository, path="workflow/Snakefile", version='tag="same"'):
    return f"gitfile({str(repository)!r}, path={path!r}, {version})"


def rules_of(output):
    return set(re.findall(r"^(?:local)?rule (\w+):", output, re.MULTILINE))


def test_from_each_source_its_jobs_run_for_the_importers_first_rule(snakemake, repository, folder):
    commit = subprocess.check_output(["git", "rev-parse", "same"], cwd=repository, text=True)
    sources = {
        "folder": repr(str(ROOT / "workflow" / "Snakefile")),
        "git": gitfile(repository),
        "git_top": gitfile(repository, "Snakefile", f"commit={commit.strip()!r}"),
        "hub": FROM_GITHUB,
    }
    write_images("stripes.npz", 200)
    study = run_in_process(folder, SHORT, "results").rename("finished")
    for name in sources:
        shutil.copytree(study, folder / name / "results" / "mini")
    tables = [f"{name}/results/mini/tables/certificates.csv" for name in sources]
    snakefile = "".join(module(name, source, SHORT) for name, source in sources.items())
    snakefile += "\nuse rule prior from git as git_prior with:\n    priority: 1\n"
    snakefile += f"\nrule paper:\n    input: {tables}\n{OWN_RULE}"

    assert rules_of(snakemake(snakefile)) == {"paper", *(f"{name}_table" for name in sources)}
    (table,) = {(folder / table).read_text() for table in tables}
    assert len(table.splitlines()) > 3
    snakemake(snakefile, "--report", "report.html")
    caption = re.match(r"[\w ]+", (ROOT / "workflow" / "captions" / "tables.rst").read_text())[0]
    assert (folder / "report.html").read_text().count(caption) >= len(sources)


def test_an_importers_earlier_rule_stays_the_default_target(snakemake):
    snakefile = OWN_RULE + module("ssl", repr(str(ROOT / "Snakefile")), {"only": ["a4"]})
    assert rules_of(snakemake(snakefile, "--dry-run")) == {"mine"}


def test_an_importer_without_rules_or_a_config_gets_the_whole_demo(snakemake, repository):
    snakefile = module("ssl", gitfile(repository), {}) + module("second", FROM_GITHUB, {})
    output = snakemake(snakefile, "--dry-run")
    assert {"ssl_all", "ssl_prior", "ssl_report"} < rules_of(output)
    assert "Study: ssl/results/demo" in output and "Study: second/results/demo" in output


def test_the_rules_of_another_version_are_refused(snakemake, repository, folder):
    other = gitfile(repository, version='tag="other"')
    output = snakemake(module("ssl", other, {}), succeeds=False)
    release = version("pacssl")
    assert f"pacssl {release} do not belong to the installed library, pacssl {release}" in output
    assert "workflow/rules/evaluation.smk differs" in output and "Traceback" not in output
    assert not (folder / "ssl").exists()
