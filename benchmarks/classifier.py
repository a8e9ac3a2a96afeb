"""The tutorial's classifier, on the clothing photos.

python -m benchmarks.classifier time CLOTHING     CPU seconds beside plain_script.py, and of a rerun
python -m benchmarks.classifier seeds CLOTHING    its bounds, averaged over split seeds 0 to 19

With --out, the work is kept there, and a later `seeds` encodes nothing.
"""

import argparse
import contextlib
import csv
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

import psutil

from pacssl.certificates.certificate import verify
from pacssl.cli.main import main as pacssl
from pacssl.config.loading import read_config
from pacssl.stages.running import run_study
from pacssl.store.attempts import SHARED_ATTEMPTS
from pacssl.study.study import Study

ENCODER = "facebook/dinov2-small"
OPTIONS = [
    *("--group", "sender_id", "--encoder", ENCODER, "--size", "112"),
    *("--exclude-label", "Not sure", "--exclude-label", "Skip", "--exclude-label", "Other"),
    *("--max-error", "0.25", "--coverage", "0.9"),
]
_MARK = "PACSSL_BENCHMARK"


def cpu_seconds(command: list[str], **environment: str) -> float:
    """Run a command without showing its output, and return the CPU time of all its processes.

    They are sampled, since no parent waits for the jobs of the fork server.
    """
    mark, ours, seconds = str(time.time_ns()), dict[psutil.Process, bool](), {}
    variables = os.environ | environment | {_MARK: mark}
    with subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL) as child:
        while child.poll() is None:
            for process in psutil.process_iter():
                with contextlib.suppress(psutil.Error):
                    if process not in ours:
                        ours[process] = process.environ().get(_MARK) == mark
                    if ours[process]:
                        seconds[process] = sum(process.cpu_times()[:2])
            time.sleep(0.05)
    if child.returncode:
        sys.exit(f"{command} failed.")
    return sum(seconds.values())


def times(clothing: Path, out: Path) -> None:
    """Time a run, a rerun and the plain script, in float32. Download the model beforehand."""
    photos = shutil.copytree(clothing, out / "clothing")
    run = [
        sys.executable,
        "-m",
        "pacssl",
        "run",
        "--data",
        str(photos),
        "--out",
        str(out),
        *OPTIONS,
    ]
    first = cpu_seconds(run)
    with (photos / "images.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    next(row for row in rows if row["label"] == "Shirt")["label"] = "T-Shirt"
    with (photos / "images.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    again = cpu_seconds(run)
    print(
        f"First run {first:.1f} s; after a changed label {again:.1f} s, {again / first:.2f} of it"
    )
    script = Path(__file__).with_name("plain_script.py")
    plain = cpu_seconds([sys.executable, str(script), str(photos), ENCODER, str(out / "probe.npz")])
    print(f"Plain script {plain:.1f} s; the first run takes {first / plain:.2f} times as long")


def seeds(clothing: Path, out: Path) -> None:
    """Print the bounds for 20 seeds of the split, and their means."""
    with contextlib.chdir(out):
        Path("seeds.yaml").unlink(missing_ok=True)
        if pacssl(["init", "seeds.yaml", "--data", str(clothing), *OPTIONS]):
            sys.exit(1)
        config, rows = read_config(Path("seeds.yaml")), []
        config["study"] = "seeds"
        print("seed  top-1 bound  classes in a set  abstention bound")
        for seed in range(20):
            # Each seed stands for another user, who is making a first attempt.
            shutil.rmtree(Path("results", SHARED_ATTEMPTS), ignore_errors=True)
            study = Study(config | {"datasets": [config["datasets"][0] | {"split_seed": seed}]})
            run_study(study, until="certificate")
            found = {
                path.stem: verify(path) for path in study.folder.glob("runs/*/*/holdout.*.json")
            }
            sets, abstention = found.get("holdout.set_miss"), found.get("holdout.abstention")
            rows.append(
                (
                    found["holdout.top1_error"].bound,
                    sets.statistics["mean_set_size"]
                    if sets
                    else len(study.runs[0].data.survey.classes),
                    abstention.bound if abstention else 1.0,
                )
            )
            print("{:4}  {:11.4f}  {:16.2f}  {:16.4f}".format(seed, *rows[-1]), flush=True)
            shutil.rmtree(study.folder)
    print("mean  {:11.4f}  {:16.2f}  {:16.4f}".format(*map(fmean, zip(*rows, strict=True))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("benchmark", choices=("time", "seeds"))
    parser.add_argument("clothing", type=Path)
    parser.add_argument("--out", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := (given.out or Path(scratch)).absolute()).mkdir(parents=True, exist_ok=True)
        {"time": times, "seeds": seeds}[given.benchmark](given.clothing.absolute(), folder)
