"""With this folder on PYTHONPATH, a stage that is told to use the GPU computes on the CPU.

It also notes what its process looks like. In the folder STAND_IN, a file `hold-STAGE` keeps that
stage waiting after a checkpoint, and `fail-STAGE` makes it fail for seed 1.
"""

import json
import os
import sys
import time
from pathlib import Path

FOLDER = Path(os.environ["STAND_IN"])


def stand_in():
    if not (worker := sys.modules.get("pacssl.jobs.worker")) or "SLURM_JOB_ID" not in os.environ:
        return

    def run_stage(options, real=worker.run_stage, **job):
        if options.device != "cuda":
            return real(options=options, **job)
        stage = Path(job["record"]).stem
        note(stage)
        hold_after_checkpoints(FOLDER / f"hold-{stage}")
        if (FOLDER / f"fail-{stage}").exists() and job["settings"]["recipe"]["seed"] == 1:
            raise OSError("Failing, as the test asks.")
        return real(options=options.model_copy(update={"device": "cpu"}), **job)

    worker.run_stage = run_stage


def note(stage):
    torch = sys.modules["torch"]
    seen = {
        "stage": stage,
        "job": os.environ["SLURM_JOB_ID"],
        "process": os.getpid(),
        "server": os.getppid(),
        "cards": os.environ["CUDA_VISIBLE_DEVICES"],
        "threads": torch.get_num_threads(),
        "cuda_before_fork": torch.cuda._is_in_bad_fork(),
    }
    with (FOLDER / "seen.jsonl").open("a") as file:
        file.write(json.dumps(seen) + "\n")


def hold_after_checkpoints(hold):
    from pacssl.store.tensor_files import CheckpointFile

    def save(*arguments, real=CheckpointFile.save):
        real(*arguments)
        while hold.exists():
            (FOLDER / f"held-{os.getpid()}").touch()
            time.sleep(0.2)

    CheckpointFile.save = save


os.register_at_fork(after_in_child=stand_in)
