"""Time `pacssl certify` on large tables of predictions, in a process of its own.

python -m benchmarks.predictions                   every case
python -m benchmarks.predictions --checkout DIR    the same, with the code in another checkout
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

ERROR = 0.1


class TableCase(NamedTuple):
    """The size of a table, and whether it has file names and probabilities."""

    rows: int
    classes: int
    files: bool = False
    probabilities: bool = False


CASES = {
    "million": TableCase(1_000_000, 10),
    "million-with-files": TableCase(1_000_000, 10, files=True),
    "million-with-probabilities": TableCase(1_000_000, 10, probabilities=True),
    "many-classes": TableCase(50_000, 5_000),
}


def write_table(case: TableCase, file: Path) -> None:
    """Write the predictions of a classifier that errs on about a tenth of the rows."""
    import pandas as pd

    rng = np.random.default_rng(0)
    labels = rng.integers(case.classes, size=case.rows)
    predicted = (labels + (rng.random(case.rows) < ERROR)) % case.classes
    table = pd.DataFrame({"label": labels, "prediction": predicted})
    if case.files:
        table.insert(0, "file", [f"img_{row:07}.jpg" for row in range(case.rows)])
    if case.probabilities:
        odds = rng.random((case.rows, case.classes))
        odds[np.arange(case.rows), predicted] += case.classes
        table[[f"p_{k}" for k in range(case.classes)]] = odds / odds.sum(axis=1, keepdims=True)
    table.to_csv(file, index=False, float_format="%.4f")


def certify(file: Path, checkout: Path, most_gb: float) -> dict[str, float | str]:
    """Run `pacssl certify` on `file`, and return its time, memory and bound, or why it failed.

    The limit of `most_gb` makes code that needs too much memory fail before the machine does.
    """

    def limit() -> None:
        resource.setrlimit(resource.RLIMIT_DATA, (int(most_gb * 1e9),) * 2)

    out = file.with_name("out")
    command = [sys.executable, "-m", "pacssl", "certify", str(file), "--out", str(out)]
    environment = os.environ | {"PYTHONPATH": str(checkout.absolute() / "src")}
    start = time.perf_counter()
    with subprocess.Popen(
        command,
        cwd=file.parent,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=limit,
    ) as process:
        output = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    result: dict[str, float | str] = {
        "seconds": round(time.perf_counter() - start, 2),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 2),
        "peak_gb": round(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9, 2),
    }
    if status:
        return result | {"failed": output.strip().rpartition("\n")[2]}
    return result | {"bound": json.loads((out / "holdout.top1_error.json").read_text())["bound"]}


def main() -> None:
    """Print one line of JSON for each case."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--cases", nargs="+", choices=CASES, default=list(CASES))
    add("--checkout", metavar="DIR", type=Path, default=Path(__file__).parents[1])
    add("--most-gb", metavar="GB", type=float, default=8, help="of memory (default: 8)")
    arguments = parser.parse_args()
    if not (arguments.checkout / "src" / "pacssl").is_dir():
        parser.error(f"{arguments.checkout} is not a checkout of pacssl")
    for name in arguments.cases:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "predictions.csv")
            with ProcessPoolExecutor(1) as maker:  # a child's peak memory starts at its parent's
                maker.submit(write_table, CASES[name], file).result()
            result = certify(file, arguments.checkout, arguments.most_gb)
        print(json.dumps({"case": name} | result), flush=True)


if __name__ == "__main__":
    main()
