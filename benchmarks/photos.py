"""What a photo costs `pacssl run` and `pacssl predict`, beside the plain scripts.

python -m benchmarks.photos CLOTHING                    everything, on 300 and on 3,000 photos
python -m benchmarks.photos CLOTHING --sizes 100 400    the same, on fewer

A further photo's cost is the slope of the CPU time between two sizes, so it leaves out the start.
All compute in float32 at 112 pixels, with their default threads. Download the models beforehand.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from statistics import median

import pandas as pd

from benchmarks.classifier import ENCODER, cpu_seconds

Times = dict[int, tuple[float, float]]
"""The CPU seconds of pacssl and of the script, by the number of photos."""


def copy_photos(clothing: Path, count: int, folder: Path) -> Path:
    """Make `folder` a data set of the first `count` photos that have a proper label."""
    table = pd.read_csv(clothing / "images.csv").query("label not in ['Not sure', 'Skip', 'Other']")
    if len(table) < count:
        sys.exit(f"{clothing} has only {len(table):,} such photos.")
    (folder / "images").mkdir(parents=True)
    table[:count].to_csv(folder / "images.csv", index=False)
    for name in table.image[:count]:
        shutil.copy(clothing / "images" / f"{name}.jpg", folder / "images")
    return folder


def describe(command: str, times: Times) -> Iterator[str]:
    """Yield a line for each size, and one for a further photo between neighbouring sizes."""
    for count, (ours, plain) in times.items():
        yield f"{command}, {count:,}: {ours:.1f} s against {plain:.1f} s, {ours / plain:.2f}"
    for few, many in pairwise(times):
        ours, plain = (1000 * (times[many][k] - times[few][k]) / (many - few) for k in (0, 1))
        yield (
            f"{command}, a further photo from {few:,} to {many:,}: "
            f"{ours:.1f} ms against {plain:.1f} ms, {ours / plain:.2f}"
        )


def benchmark(encoder: str, data: dict[int, Path], scratch: Path, repeats: int) -> Iterator[str]:
    """Yield lines on one encoder. `data` has the data sets by size, from the smallest."""
    probe, smallest = scratch / "probe.npz", min(data)

    def script(name: str, photos: Path) -> float:
        file = Path(__file__).with_name(name)
        return cpu_seconds([sys.executable, *map(str, (file, photos, encoder, probe))])

    runs: Times = {}
    for count, folder in data.items():
        out = scratch / str(count)  # each run has a cache of its own
        options = "--group", "sender_id", "--encoder", encoder, "--size", "112", "--out", out
        ours = cpu_seconds(_pacssl("run", "--data", folder, *options))
        runs[count] = ours, script("plain_script.py", folder)
    yield from describe("run", runs)

    def predict(photos: Path) -> tuple[float, float]:
        return cpu_seconds(_pacssl("predict", out, photos)), script("plain_predict.py", photos)

    photo = min((data[smallest] / "images").iterdir())
    ours, plain = map(median, zip(*(predict(photo) for _ in range(repeats)), strict=True))
    predictions = {count: predict(folder / "images") for count, folder in data.items()}
    yield from describe("predict", {1: (ours, plain)} | predictions)

    with _two_busy_processes():
        for threads, environment in ("default", {}), ("one", {"OMP_NUM_THREADS": "1"}):
            start = time.perf_counter()
            cpu = cpu_seconds(_pacssl("predict", out, data[smallest] / "images"), **environment)
            yield (
                f"predict, {smallest:,}, beside two busy processes, threads {threads}: "
                f"{cpu:.1f} s, and {time.perf_counter() - start:.1f} s of wall time"
            )


def _pacssl(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "pacssl", *map(str, arguments)]


@contextmanager
def _two_busy_processes() -> Iterator[None]:
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(2)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def main() -> None:
    """Print the CPU seconds of pacssl, those of the script, and their ratio."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("clothing", type=Path)
    add("--encoders", nargs="+", default=[ENCODER, "microsoft/resnet-50"])
    add("--sizes", nargs="+", type=int, default=[300, 3000], help="numbers of photos")
    add("--repeats", type=int, default=5, help="of a single photo, whose median is taken")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sizes = sorted(set(given.sizes))
        data = {n: copy_photos(given.clothing, n, Path(scratch, f"photos-{n}")) for n in sizes}
        for encoder in given.encoders:
            (folder := Path(scratch, encoder.replace("/", "-"))).mkdir()
            for line in benchmark(encoder, data, folder, given.repeats):
                print(f"{encoder}: {line}", flush=True)


if __name__ == "__main__":
    main()
