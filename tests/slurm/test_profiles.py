"""What each shipped profile asks for, read from a dry run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).resolve().parents[2]
GPU_STAGES = {"prior", "posterior", "pilot", "holdout", "drawn", "measure", "probe", "sigma"}
JOB = re.compile(r"^(?:local)?rule (\w+):\n((?: {4}.*\n)+)", re.MULTILINE)
# A dry run does not show what a stage is told.
SNAKEMAKE = """
from snakemake.cli import main
from pacssl.study.study import Study

def shown(study, task, real=Study.options, **more):
    options = real(study, task, **more)
    print("told", task.stage, options["device"], options["gpu_assigned"])
    return options

Study.options = shown
main()
"""


def dry_run(folder, profile, *arguments):
    """Each rule's resources and threads, and the stages that are told to use CUDA."""
    command = [sys.executable, "-c", SNAKEMAKE, "--snakefile", ROOT / "Snakefile", "--dry-run"]
    command += ["--configfile", ROOT / "tests/slurm/study.yaml"]
    command += ["--profile", ROOT / "workflow/profiles" / profile, "--cores", "8", *arguments]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "-1"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    output = done.stdout + done.stderr
    assert done.returncode == 0, output
    jobs = {}
    for rule, body in JOB.findall(output):
        fields = dict(re.findall(r"^ {4}(\w+): (.*)", body, re.MULTILINE))
        resources = dict(re.findall(r"(\w+)=([^,]+)", fields["resources"]))
        jobs[rule] = resources | {"threads": int(fields.get("threads", 1))}
    return jobs, set(re.findall(r"told (\w+) cuda True", output))


def with_gpu(jobs):
    return {rule: job["gpu"] for rule, job in jobs.items() if "gpu" in job}


def test_slurm_asks_for_a_gpu_only_where_one_is_used(tmp_path):
    pytest.importorskip("snakemake_executor_plugin_slurm")
    site = ["--default-resources", "slurm_account=lab", "--config", "threads=4"]
    jobs, on_cuda = dry_run(tmp_path, "slurm", *site)
    assert with_gpu(jobs) == dict.fromkeys(GPU_STAGES, "1")
    assert on_cuda == GPU_STAGES
    submitted = {rule: job for rule, job in jobs.items() if "runtime" in job}
    assert set(submitted) == GPU_STAGES | {"data"}
    for job in submitted.values():
        assert int(job["mem_mb"]) >= 4000
        assert (job["slurm_account"], job["threads"]) == ("lab", 4)


def test_local_gpu_insists_on_a_gpu_even_where_there_is_none(tmp_path):
    jobs, on_cuda = dry_run(tmp_path, "local-gpu", "--config", "threads=4")
    assert with_gpu(jobs) == dict.fromkeys(GPU_STAGES, "1")
    assert on_cuda == GPU_STAGES
    assert {jobs[rule]["threads"] for rule in GPU_STAGES} == {1}
    assert jobs["data"]["threads"] == 4


def test_the_profiles_know_every_rule_that_leaves_the_login_node():
    rules = "".join(file.read_text() for file in ROOT.glob("workflow/rules/*.smk"))
    bodies = re.findall(r"^(?:rule|checkpoint) (\w+):\n((?: {4}.*\n)+)", rules, re.MULTILINE)
    submitted = {name for name, body in bodies if "script:" in body and "localrule" not in body}
    slurm, local = (
        yaml.safe_load((ROOT / "workflow/profiles" / name / "config.yaml").read_text())
        for name in ("slurm", "local-gpu")
    )
    assert set(slurm["set-resources"]) == submitted
    on_gpu = set(with_gpu(slurm["set-resources"]))
    assert on_gpu == GPU_STAGES | {"encode", "search", "finetune", "validation", "winner"}
    assert on_gpu == {*local["set-resources"]} == {*local["set-threads"]}
