"""The content of study.json: a study, its data sets and its runs.

The fields have defaults so that the files of earlier format versions, which lack some, still open.
"""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

from pydantic import ConfigDict, Field

from pacssl.certificates.population import Population
from pacssl.data.store import CopySample
from pacssl.report.metrics import FINETUNED_VALIDATION_ERROR, PROBE_VALIDATION_ERROR, parse_metric
from pacssl.utils.schema import Settings

FlatSettings = Mapping[str, str]
"""Settings as text, by their config key, such as `{"prior.epochs": "8"}`."""

OBJECTIVE = "posterior.objective"

_VERSION_1_TITLES = {"vicreg": "VICReg", "scl": "SCL", "bt": "BT", "simclr": "SimCLR"}
# An old entry has no `recipe`, and holds these settings in fields: config key → field.
_SETTING_FIELDS = {
    "loss.name": "loss",
    "loss.beta": "beta",
    "loss.lambda": "lam",
    "loss.tau": "tau",
    "loss.variant": "variant",
    "augment.crop": "crop",
    "seed": "seed",
    "batch_size": "batch_size",
    "encoder.name": "encoder",
    "encoder.head": "head",
    "encoder.dim": "dim",
    "prior.kind": "prior_kind",
    "prior.epochs": "prior_epochs",
    "posterior.epochs": "posterior_epochs",
}


def flatten_settings(block: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """Return nested settings as text by config key. A setting that is None is left out."""
    flat: dict[str, str] = {}
    for key, value in block.items():
        if isinstance(value, dict):
            flat |= flatten_settings(value, f"{prefix}{key}.")
        elif isinstance(value, list):
            flat[prefix + key] = json.dumps(value, ensure_ascii=False)
        elif value is not None:
            text = str(value)  # with every digit, or two different values could look alike
            flat[prefix + key] = text.removesuffix(".0") if isinstance(value, float) else text
    return flat


def varying_keys(configs: Sequence[FlatSettings]) -> list[str]:
    """Return the config keys whose value is not the same in all the configs."""
    keys = dict.fromkeys(key for config in configs for key in config)
    return [key for key in keys if len({config.get(key) for config in configs}) > 1]


class _Entry(Settings):
    model_config = ConfigDict(extra="allow")  # for keys that no output shows, such as `seconds`


class DatasetEntry(_Entry):
    """A data set of a study. A field that is None is unknown until the data has been prepared."""

    name: str | None = None
    """Its name in the config. Entries that split the same images differently share it."""
    title: str | None = None
    classes: list[str] | None = None
    shape: list[int] | None = None
    sizes: dict[str, int] | None = None
    """The number of images in each split."""
    units: dict[str, int] | None = None
    """The number of independent units in each split."""
    population: Population = Population()
    notes: list[str] = Field(default=[])
    reading: list[str] = Field(default=[], exclude=True)
    """For a table of predictions, sentences that say how each column was interpreted."""
    warnings: list[str] = Field(default=[])
    """Reasons to doubt that the units are independent draws."""
    unlabelled: int = 0
    """The number of images without a label that train an encoder."""
    reserved: int = 0
    """The number of images without a label that are held back, to certify once they have one."""
    joined: list[CopySample] = Field(default=[])
    """Examples of images that were treated as copies of each other."""
    prior_fraction: float | None = None
    imbalance: float = 1
    label_limit: int | None = None
    is_custom: bool = Field(default=False, alias="own")
    """Whether these are the user's images, and not a data set that pacssl knows by name."""


class RunEntry(_Entry):
    """A run of a study: its settings, its status and, once it is complete, its numbers."""

    name: str
    cell: str = ""
    """A name shared by all seeds of one setting, and by all candidates of its search."""
    dataset: str
    loss: str = ""
    loss_title: str | None = None
    parameters: dict[str, Any] = Field(default={})
    """The parameters of the loss."""
    free_weight: str | None = None
    """The parameter of the loss that the ratio sweep varies."""
    beta: float | None = None
    lam: float | None = Field(default=None, alias="lambda")
    tau: float | None = None
    variant: str | None = None
    crop: bool = True
    seed: int = 0
    encoder: str = ""
    pretrained: bool = False
    frozen: bool = False
    recipe: dict[str, Any] = Field(default={})
    passes: int | None = None
    precision: str | None = None
    """The floating-point type that its networks compute in. Unknown until it is complete."""
    alpha: float | None = None
    """Its position in the ratio sweep, if it is part of that."""
    by_error: bool = False
    """Whether its search varies the loss's weights, so that candidates are compared by error."""
    search: str | None = None
    """The search by halving that it is a candidate in. Only the winner of that is certified."""
    in_tables: bool = True
    """False for a run that only the ratio sweep needs."""
    selected: bool = True
    """False for a candidate that lost its search."""
    status: Literal["complete", "missing", "stale"] = "missing"
    certified_on: str = ""
    """The day on which its certificates were made, as YYYY-MM-DD."""
    collapsed: bool = False
    warnings: list[str] = Field(default=[], exclude=True)
    unmet_targets: list[str] = Field(default=[], alias="shortfalls")
    """A sentence on each target for its classifier that could not be certified."""
    scores: tuple[str, str] | None = None
    """The file with its classifier's scores, relative to the study's folder, and its SHA-256."""
    values: dict[str, float] = Field(default={}, exclude=True)
    """Its numbers by metric. Empty unless it is complete, so that nothing stale can be shown."""
    curves: dict[str, list[dict[str, float]]] = Field(default={}, exclude=True)
    """Its rows of curves.csv, by stage."""

    @cached_property
    def config(self) -> dict[str, str]:
        """Its settings as text, by config key."""
        recipe = self.recipe or {
            key: getattr(self, field, None) for key, field in _SETTING_FIELDS.items()
        }
        return flatten_settings(recipe) | flatten_settings(self.parameters, "loss.")

    def uses(self, key: str) -> bool:
        """Return whether a setting affects the run. Most settings of an untrained stage do not."""
        stage, _, name = key.partition(".")
        if stage not in ("prior", "posterior"):
            return True
        if self.frozen:
            return False
        if name in ("kind", "sigma"):
            return True
        if self.config.get(f"{stage}.kind") == "random":
            return False
        return name == "epochs" or self.config.get(f"{stage}.epochs") != "0"

    @property
    def title(self) -> str:
        """The name of its loss, as tables show it."""
        return self.loss_title or _VERSION_1_TITLES.get(self.loss, self.loss)

    @property
    def has_own_loss(self) -> bool:
        """Whether its loss is the user's, which a config names as `module:Class`."""
        return ":" in self.loss

    @property
    def objective(self) -> str:
        """The objective that its posterior minimises. The user's own is `file:name`."""
        return self.config.get(OBJECTIVE, "classic")

    @property
    def origin(self) -> str:
        """Its encoder, and how that is trained, if at all."""
        how = "frozen" if self.frozen else "adapted" if self.pretrained else "from scratch"
        if not self.finetunes:
            return f"{self.encoder}, {how}"
        if not (self.pretrained or self.uses("prior.learning_rate")):
            return f"{self.encoder}, on labels alone"
        return f"{self.encoder}, {'pretrained' if self.frozen else how}, with fine-tuning"

    @property
    def finetunes(self) -> bool:
        """Whether a fine-tuned network competes with its probe."""
        return "finetune" in self.recipe

    @property
    def finetuning_won(self) -> bool:
        """Whether its classifier is that network."""
        network = self.values.get(FINETUNED_VALIDATION_ERROR, 1)
        return network < self.values.get(PROBE_VALIDATION_ERROR, 0)

    @property
    def has_posterior(self) -> bool:
        """Whether it trains a posterior, and so has the numbers of the papers' tables."""
        return not (self.frozen or self.finetunes)

    @property
    def complete(self) -> bool:
        """Whether it has finished with the present settings and code."""
        return self.status == "complete"

    @property
    def competes_by_error(self) -> bool:
        """Whether its search compares errors, since its candidates' losses are not comparable."""
        return self.pretrained or self.frozen or self.finetunes or self.by_error

    @property
    def certifies(self) -> bool:
        """Whether it has certificates, or would have them had it finished."""
        if self.complete:
            return any(parse_metric(name).is_certificate for name in self.values)
        return self.in_tables or self.alpha is None


class StudyFile(_Entry):
    """The whole of study.json."""

    name: str
    budget: str | None
    """A sentence that says how the study was scaled down, if it was."""
    delta: float
    joint: bool
    """Whether the certificates of one run share δ."""
    settings: dict[str, Any]
    warnings: list[str] = Field(default=[])
    datasets: dict[str, DatasetEntry]
    runs: list[RunEntry]
    files: dict[str, str] = Field(default={})
    """The SHA-256 of results.csv and of curves.csv."""
    format_version: int

    def wants(self, output: str) -> bool:
        """Return whether the `only` setting, if there is one, includes this table or figure."""
        return output in (self.settings.get("only") or [output])
