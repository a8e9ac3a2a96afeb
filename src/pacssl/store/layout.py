"""The stages of a study: the function that does each, and where in the study its files lie.

The rules in `workflow/rules/` spell out the same paths and functions for Snakemake, and a test
holds the two together. The library needs its own list, since it also runs and opens studies without
Snakemake.
"""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Stage:
    """One step of a study. Its paths start at the study's folder."""

    record: str
    """The JSON file with its result. `{name}` names the data set, run, table or the like."""
    files: tuple[str, ...] = ()
    """The other files that it writes, apart from weights."""
    costly: bool = False
    """Whether it runs the encoder, so that each of its results is kept for reuse."""
    trains: bool = False
    """Whether its result is the encoder's weights."""

    @property
    def presents_results(self) -> bool:
        """Whether it writes tables, figures or the page. Its hidden record then lists these."""
        return self.record.startswith(".stamps/")


STAGES = {
    "data": Stage("data/{name}/dataset.json", ("data/{name}/images.npy", "data/{name}/labels.npy")),
    "prior": Stage("priors/{name}/prior.json", costly=True, trains=True),
    "search": Stage("searches/{name}/search.json", costly=True),
    "pilot": Stage("priors/{name}/pilot.json", costly=True),
    "holdout": Stage("priors/{name}/holdout.json", costly=True),
    "finetune": Stage("runs/{name}/finetune.json", costly=True, trains=True),
    "validation": Stage("runs/{name}/validation.json", costly=True),
    "winner": Stage("runs/{name}/winner.json", costly=True),
    "posterior": Stage("runs/{name}/posterior.json", costly=True, trains=True),
    "probe": Stage("runs/{name}/probe.json", costly=True),
    "drawn": Stage("runs/{name}/drawn.json", costly=True),
    "measure": Stage("runs/{name}/measure.json", costly=True),
    "sigma": Stage("runs/{name}/sigma.json", costly=True),
    "certificate": Stage(
        "runs/{name}/certificate.json", ("runs/{name}/certificates", "runs/{name}/predictions.csv")
    ),
    "own_bounds": Stage("runs/{name}/own_bounds.json"),
    "results": Stage(".stamps/results.json", ("results.csv", "curves.csv", "study.json")),
    "table": Stage(
        ".stamps/table-{name}.json",
        ("tables/{name}.csv", "tables/{name}.md", "tables/{name}.tex", "tables/{name}.caption.tex"),
    ),
    "figure": Stage(
        ".stamps/figure-{name}.json",
        ("figures/{name}.png", "figures/{name}.pdf", "figures/{name}.caption.tex"),
    ),
    "ratio_sweep": Stage(
        ".stamps/ratio_sweep.json", ("figures/a1.png", "figures/a1.pdf", "figures/a1.caption.tex")
    ),
    "report": Stage(".stamps/report.json", ("report.html",)),
}
"""Every stage, each after those that it reads."""

FUNCTIONS = {
    "data": "prepare_data",
    "prior": "train_prior",
    "search": "search_by_halving",
    "pilot": "run_pilot",
    "holdout": "measure_prior_mean",
    "finetune": "finetune_network",
    "validation": "validate_network",
    "winner": "score_winner",
    "posterior": "train_posterior",
    "probe": "evaluate_probes",
    "drawn": "measure_drawn_network",
    "measure": "measure_posterior",
    "sigma": "estimate_sigma",
    "certificate": "certify_run",
    "own_bounds": "compute_own_bounds",
    "results": "gather_results",
    "table": "make_table",
    "figure": "make_figure",
    "ratio_sweep": "make_figure",
    "report": "make_report",
    # These do the stages `prior`, `pilot` and `holdout` for a frozen encoder.
    "encode": "encode_images",
    "classifier": "fit_probe",
    "score": "score_images",
    # These do the stages `prior` and `posterior` for a run that is equivalent to another.
    "twin_prior": "copy_training",
    "twin_posterior": "copy_training",
}
"""The function that each rule calls. It may be defined in any module of `pacssl.stages`."""


def stage_of(record: Path) -> str:
    """Return the stage that wrote a record, be it the current record or a kept one."""
    return "data" if record.stem == "dataset" else record.stem.partition("-")[0]


def stage_writing(pattern: str) -> str:
    """Return the stage that writes a file, given its path as `STAGES` spells it."""
    (name,) = (name for name, stage in STAGES.items() if pattern in (stage.record, *stage.files))
    return name


def study_of(record: Path) -> Path:
    """Return the folder of the study that a current record belongs to."""
    return record.parents[STAGES[stage_of(record)].record.count("/")]


def files_of(record: Path) -> list[Path]:
    """Return the other files of the job that writes `record`."""
    stage = STAGES[stage_of(record)]
    name = record.stem.partition("-")[2] if stage.presents_results else record.parent.name
    return [study_of(record) / file.format(name=name) for file in stage.files]


def output_name(file: Path) -> str:
    """Return the name of the table or figure that a file belongs to, such as `a4`."""
    return file.name.partition(".")[0]


def record_of(study: Path, file: Path) -> Path:
    """Return the record of the job that writes a table or a figure."""
    # In reverse, since the figure a1 also fits the pattern of `figure`, but is `ratio_sweep`'s.
    stages = (stage for stage in reversed(STAGES.values()) if stage.presents_results)
    records = (study / stage.record.format(name=output_name(file)) for stage in stages)
    return next(record for record in records if file in files_of(record))


def weights_of(record: Path) -> Path:
    """Return the file of tensors that belongs to a record."""
    return record.with_suffix(".safetensors")


def checkpoint_of(record: Path) -> Path:
    """Return the file in which the job that writes `record` saves its progress."""
    return record.with_suffix(".checkpoint")


def manifest_copy_of(manifest: Path) -> Path:
    """Return the copy of a data set's record, which keeps a study current if `data/` is deleted."""
    return manifest.parents[2] / ".stamps" / manifest.parent.name / manifest.name
