"""Copy a finished study to results/reference: its records, its tables and what the docs link to.

Usage: python -m tools.publish results/<study>
"""

import re
import shutil
import sys
from pathlib import Path

from pacssl.utils.storage import read_record

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "results" / "reference"
PAGES = (ROOT / "README.md", ROOT / "docs" / "results.md")
KEPT = (
    "*.csv",
    "study.json",
    "tables/*.md",
    "tables/comparison.csv",
    "runs/{run}/certificates/*.json",
)


def linked(study: str) -> set[str]:
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    return set(re.findall(rf"results/reference/{re.escape(study)}/([^)\s]+\.\w+)\)", text))


def publish(study: Path) -> None:
    record = read_record(study / "study.json", "study")
    name = record["name"]
    complete = [run["name"] for run in record["runs"] if run["status"] == "complete"]
    patterns = {pattern.format(run=run) for pattern in KEPT for run in complete} | linked(name)
    shutil.rmtree(REFERENCE / name, ignore_errors=True)
    for file in (file for pattern in patterns for file in study.glob(pattern)):
        copy = REFERENCE / name / file.relative_to(study)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    if (config := ROOT / "config" / f"{name}.yaml").exists():  # else the docs give its command
        shutil.copy(config, REFERENCE / name / "config.yaml")


if __name__ == "__main__":
    publish(Path(sys.argv[1]))
