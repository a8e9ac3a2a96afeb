"""A study's config: its own settings, and the recipe keys that every experiment starts from."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveFloat, field_validator, model_validator

from pacssl.certificates.request import CertificateSettings
from pacssl.config.file import check_config
from pacssl.config.grid import check_run_count, count_points, points
from pacssl.config.recipe import Recipe
from pacssl.config.stage_settings import MeasureSettings, ProbeSettings, SigmaSettings
from pacssl.utils.schema import Settings, int_range, validate_as
from pacssl.utils.storage import Record

RECIPE_KEYS = (*Recipe.model_fields, "training")
DATA_AXES = {"prior_fraction": "prior", "imbalance": "imbalance"}
"""The keys of a data set that may be lists, each with its word in a title."""


class SweepSettings(Settings):
    alphas: list[PositiveFloat] = Field(default=[0.1, 0.2, 0.4, 1, 2.5, 5, 10], min_length=1)
    """Values of α = λ/(β·C), for C classes; 1 is the SL-ratio."""
    experiments: list[Record] = Field(default_factory=list)
    """The sweep's lines. Each is trained and probed at every α."""

    @model_validator(mode="after")
    def _has_lines(self) -> Self:
        if self.model_fields_set == {"alphas"}:
            raise ValueError("add `experiments`, to say which losses to sweep")
        return self


class StudySettings(Settings):
    study: str = Field(default="study", pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$")
    """Results go to `results/<study>`."""
    budget: str | None = None
    """A sentence for every table, to say that the budget is reduced."""
    datasets: list[Record] = Field(min_length=1)
    """The data sets. Each may carry `defaults`, recipe keys for its runs."""
    experiments: list[Record] = Field(default=[{}])
    """Recipe keys that replace the defaults. A list in place of a value is a grid axis."""
    search_loss: bool = False
    """Runs that differ in their loss's weights share δ, and the least top-1 bound is shown."""
    sweep: SweepSettings = SweepSettings()
    measure: MeasureSettings = MeasureSettings()
    probe: ProbeSettings = ProbeSettings()
    sigma: SigmaSettings = SigmaSettings()
    certificate: CertificateSettings = CertificateSettings()
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes a GPU when there is one."""
    threads: Annotated[int, int_range(1, 4096)] = 4
    """Most CPU threads for one job. With many runs, 1 gets the most from a machine."""
    downloads: str = "downloads"
    """Where named data sets are kept."""
    keep_weights: bool = False
    """Keep trained weights although the code that trained them has changed."""
    partial: bool = False
    """Train nothing, and make the tables from the runs that have finished."""
    only: list[str] = Field(default_factory=list)
    """Run just what these tables or figures need."""

    @field_validator("only", mode="before")
    @classmethod
    def _listed(cls, given: Any) -> Any:
        return given.replace(",", " ").split() if isinstance(given, str) else given

    @property
    def folder(self) -> Path:
        return Path("results") / self.study

    @classmethod
    def split(cls, config: dict[str, Any]) -> tuple[Self, Record]:
        """The study's settings and the recipe defaults. A key left empty counts as left out."""
        check_config(config)
        given = {key: value for key, value in config.items() if value is not None}
        defaults = {key: given.pop(key) for key in RECIPE_KEYS if key in given}
        if isinstance(given.get("datasets"), list):
            entries = given["datasets"]
            given["datasets"] = [{"name": d} if isinstance(d, str) else d for d in entries]
        settings = validate_as(cls, given, also=RECIPE_KEYS)
        check_run_count(count_points(defaults) * settings._count_points())
        return settings, defaults

    def _count_points(self) -> int:
        """Over all experiments and data sets, the sweep included, before equal runs are joined."""
        own = {
            str(data.get("name")): count_points(data.get("defaults") or {})
            * count_points({key: data.get(key) for key in DATA_AXES}, "datasets")
            for data in self.datasets
        }
        everywhere = sum(own.values())

        def count(experiment: Record) -> int:
            keys = dict(experiment)
            if "dataset" not in keys:
                return count_points(keys) * everywhere
            check_run_count(count_points(chosen := keys.pop("dataset"), "dataset"))
            return count_points(keys) * sum(own.get(str(name), 1) for name in points(chosen))

        swept = sum(map(count, self.sweep.experiments))
        return sum(map(count, self.experiments)) + swept * len(self.sweep.alphas)
