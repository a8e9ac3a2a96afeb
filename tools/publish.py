"""Copy a finished study to results/reference, where the docs link to it.

The copy has the numbers, the certificates in one file, the config, the papers' tables as Markdown,
and any other file that the docs link to. A figure comes with its caption, which states the budget.

Usage: python -m tools.publish results/<study>
"""

import re
import shutil
import sys
from pathlib import Path

from pacssl.certificates.certificate import STUDY_FILE, save_study, verify
from pacssl.report.results import read_results

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "results" / "reference"
PAGES = (ROOT / "README.md", ROOT / "docs" / "results.md")
"""The pages whose tables and links come from results/reference."""

_ALWAYS_COPIED = ("*.csv", "study.json", "tables/[ab]?.md", "tables/comparison.md")


def linked_files(study: str) -> set[str]:
    """Return the files of a published study that the docs link to, with figures' captions."""
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    linked = set(re.findall(rf"results/reference/{re.escape(study)}/([^)\s]+\.\w+)\)", text))
    return linked | {name.replace(".png", ".caption.tex") for name in linked}


def publish(folder: Path) -> None:
    """Copy the study in `folder` to results/reference, in place of any earlier copy of it.

    Nothing is replaced unless its results can be read and all its certificates verify.
    """
    study = read_results(folder).study
    certificates = {
        run.name: list(map(verify, sorted(folder.glob(f"runs/{run.name}/certificates/*.json"))))
        for run in study.runs
        if run.complete
    }
    target = REFERENCE / study.name
    shutil.rmtree(target, ignore_errors=True)
    for pattern in {*_ALWAYS_COPIED, *linked_files(study.name)}:
        for file in folder.glob(pattern):
            copy = target / file.relative_to(folder)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)
    if any(certificates.values()):  # a ratio sweep has none
        save_study(target / STUDY_FILE, certificates)
    for config in (ROOT / "config").rglob(f"{study.name}.yaml"):  # else the docs give its command
        shutil.copy(config, target / "config.yaml")


if __name__ == "__main__":
    publish(Path(sys.argv[1]))
