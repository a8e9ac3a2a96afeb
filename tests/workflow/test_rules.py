"""The rules state the same jobs, edges, paths and functions as the library's `Study`."""

import json
import subprocess
import sys
from contextlib import chdir

import pytest
from miniature import CONFIG, ROOT, write_images

from pacssl.store.fingerprints import find_stage_function
from pacssl.store.layout import FUNCTIONS
from pacssl.study.study import Study

FROZEN = {"name": ["torch.nn:Flatten", "torch.nn:Identity"], "frozen": True}
EVERY_RULE = {key: value for key, value in CONFIG.items() if key != "loss"} | {
    "experiments": [
        {"loss": {"beta": [0.5, 1], "ratio": "sl"}, "posterior": {"epochs": [1, 2]}},
        {"encoder": FROZEN},
        {"loss": {"ratio": "sl"}, "finetune": {"epochs": [1, 2]}},
        {"encoder": FROZEN, "finetune": True},
        {"encoder": FROZEN, "loss": "simclr", "seed": 1},
    ],
    "sweep": {"alphas": [2], "experiments": [{"loss": "bt"}]},
    "certificate": {"bounds": ["mine:gap"]},
}
# The candidates of one search share a prior, and those of the other do not.
SEARCHES = CONFIG | {
    "search": "halving",
    "experiments": [{"prior": {"sigma": [0.01, 0.1]}}, {"finetune": {"epochs": [1, 2]}}],
}
LISTING_SNAKEFILE = f"""
import atexit, json

include: {str(ROOT / "Snakefile")!r}

def describe(job):
    return {{
        "rule": job.rule.name,
        "function": job.rule.params.function,
        "inputs": dict(job.input.items()),
        "outputs": job.output,
        "log": job.log[0],
    }}

@atexit.register
def list_jobs():
    jobs = [describe(job) for job in workflow.dag.jobs if job.rule.name != "all"]
    Path("jobs.json").write_text(json.dumps(jobs))
"""


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    configs = EVERY_RULE, SEARCHES
    return [job for one in configs for job in list_jobs(one, tmp_path_factory.mktemp("rules"))]


def list_jobs(config, folder):
    """Each task of the study, with the job that Snakemake makes for its record."""
    with chdir(folder):
        write_images("stripes.npz")
        (folder / "mine.py").write_text("def gap(empirical, kl, n, delta, loss): return kl / n")
        (folder / "config.json").write_text(json.dumps(config))
        (folder / "Snakefile").write_text(LISTING_SNAKEFILE)
        command = ["-m", "snakemake", "all", "--dry-run", "--configfile", "config.json"]
        run = subprocess.run([sys.executable, *command], capture_output=True, text=True)
        assert run.returncode == 0, run.stdout + run.stderr
        listed = {job["outputs"][0]: job for job in json.loads((folder / "jobs.json").read_text())}
        tasks = Study(config).wanted()
    assert set(listed) == {str(task.record) for task in tasks}
    return [(task, listed[str(task.record)]) for task in tasks]


def as_set(paths):
    return set(map(str, paths if isinstance(paths, list) else [paths]))


def test_each_job_has_its_tasks_rule_function_and_files(jobs):
    assert {job["rule"] for _, job in jobs} == set(FUNCTIONS)
    for task, job in jobs:
        assert (job["rule"], job["function"]) == (task.rule, task.function)
        files = [task.record] if task.stage == "certificate" else task.files
        assert (job["outputs"], job["log"]) == (list(map(str, files)), str(task.log))


def test_each_job_reads_the_records_that_its_task_reads(jobs):
    names = set()
    for task, job in jobs:
        inputs = {name: as_set(paths) for name, paths in job["inputs"].items()}
        records = {k: v for k, v in inputs.items() if any(path.endswith(".json") for path in v)}
        assert records == {k: as_set(v) for k, v in task.input_records().items() if v}, task.path
        names |= set(records)
    assert {"other_pilots", "original", "original_prior", "measure", "figures"} < names


def test_each_parameter_of_a_stage_function_is_an_input_or_a_setting(jobs):
    given = {function: set() for function in FUNCTIONS.values()}
    for task, _ in jobs:
        given[task.function] |= {*task.input_records(), *task.settings}
    for function in ("measure_prior_mean", "score_winner"):
        given[function].add("unseen")  # a setting of runs with a user's code alone
    given["certify_run"].add("search")  # a dry run ends before any search has a winner
    assert given == {function: set(find_stage_function(function)[1][1:]) for function in given}
