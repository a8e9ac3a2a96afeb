"""The tables of docs/results.md that compare the classifiers of several studies."""

from pacssl.report.metrics import CLASSIFIER_ERROR
from pacssl.report.study_file import RunEntry
from tools.table_parts import Row, bold, read_study


def _kind(run: RunEntry) -> str:
    if not run.finetunes:
        return "Probe"
    return "Fine-tuning" if run.uses("prior.learning_rate") else "Labels alone"


def classifiers_table(*studies: str) -> list[Row]:
    """The one classifier of each study, with the labels that it took."""
    rows = []
    for study in studies:
        results = read_study(study)
        (run,) = results.study.runs
        sizes, values = results.data(run).sizes or {}, run.values
        rows.append(
            {
                "Study": f"`{study}`",
                "Classifier": _kind(run),
                "Labels that fit": f"{sizes['prior']:,}",
                "Labels that certify": f"{sizes['certificate']:,}",
                "**At most**": bold(values[CLASSIFIER_ERROR]),
                "Measured": f"{values[f'empirical.{CLASSIFIER_ERROR}']:.4f}",
                "Test": f"{values[f'test.{CLASSIFIER_ERROR}']:.4f}",
            }
        )
    return rows


def labels_table(*studies: str) -> list[Row]:
    """For each number of labels, the bound and the test error of each kind of classifier."""
    rows = []
    for results in map(read_study, studies):
        runs = results.study.runs
        sizes = results.data(runs[0]).sizes or {}
        row = {"Labels": f"{sizes['prior'] + sizes['certificate']:,}"}
        row["Of which certify"] = f"{sizes['certificate']:,}"
        for run in runs:
            bound, test = (run.values[f"{part}{CLASSIFIER_ERROR}"] for part in ("", "test."))
            lost = ", by its probe" if run.finetunes and not run.finetuning_won else ""
            row[_kind(run)] = f"{bold(bound)} ({test:.4f}){lost}"
        rows.append(row)
    return rows
