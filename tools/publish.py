"""Copy a finished study to results/reference, without weights or images.

Usage: python -m tools.publish results/<study>
"""

import shutil
import sys
from pathlib import Path

from pacssl.storage import read_record

REFERENCE = Path(__file__).parents[1] / "results" / "reference"
KEPT = ("*.csv", "study.json", "tables/*.md", "figures/*.png", "runs/{run}/certificates/*.json")


def publish(study: Path) -> None:
    record = read_record(study / "study.json", "study")
    target = REFERENCE / record["name"]
    complete = [run["name"] for run in record["runs"] if run["status"] == "complete"]
    patterns = {pattern.format(run=run) for pattern in KEPT for run in complete}
    shutil.rmtree(target, ignore_errors=True)
    for file in (file for pattern in patterns for file in study.glob(pattern)):
        copy = target / file.relative_to(study)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    shutil.copy(REFERENCE.parents[1] / "config" / f"{record['name']}.yaml", target / "config.yaml")


if __name__ == "__main__":
    publish(Path(sys.argv[1]))
