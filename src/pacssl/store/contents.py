"""The content of the JSON records that one stage writes and later stages read.

In each, `quantities` holds the values for results.csv.
"""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainSerializer

from pacssl.evaluation.moments import Measurement
from pacssl.utils.schema import Settings
from pacssl.utils.storage import Record


class Fitted(Settings):
    """The record of a training or a pilot, whose tensors lie in a file beside it."""

    weights: str
    """The checksum of its tensors."""
    precision: str | None = None
    frozen: str | None = None
    """For a frozen or fine-tuned encoder, the sentence that describes it in certificates."""
    encoder: Record | None = None
    """For a frozen encoder, which model it is and which library computes it."""
    quantities: dict[str, float] = Field(default_factory=dict)
    curve: list[dict[str, int | float]] = Field(default_factory=list)
    """The training curve, with a row for each epoch."""


class Estimates(Settings):
    """The record of a stage that estimates values which are not certified."""

    quantities: dict[str, float] = Field(default_factory=dict)
    class_counts: list[int] = Field(default_factory=list)


def measurement_to_json(measurement: Measurement) -> Record:
    """Return a measurement as files store it, with most of its fields nested under `observed`."""
    fields = measurement.model_dump(mode="json")
    outer = {key: fields.pop(key) for key in ("family", "n", "kl")}
    test_terms = fields.pop("test_terms")
    return outer | {"observed": fields, "tested": test_terms}


def _measurement_from_json(stored: Any) -> Any:
    if not (isinstance(stored, dict) and isinstance(stored.get("observed"), dict)):
        return stored
    outer = {key: value for key, value in stored.items() if key not in ("observed", "tested")}
    return stored["observed"] | outer | {"test_terms": stored.get("tested", {})}


_StoredMeasurement = Annotated[
    Measurement, BeforeValidator(_measurement_from_json), PlainSerializer(measurement_to_json)
]


class MeasurementRecord(Settings):
    """The record of a stage that measures a predictor: `holdout`, `drawn` and so on."""

    measurement: _StoredMeasurement | None = Field(
        validation_alias="measured", serialization_alias="measured"
    )
    """None for a classifier without a loss, and for an encoder that lost in validation."""
    many_draws: _StoredMeasurement | None = None
    """A second measurement of the posterior, in smaller batches and so with more weight draws."""
    weights: dict[str, str]
    """By stage, the checksums of the tensors that were measured."""
    check_values: list[float] | None = None
    """A user-defined module's outputs on a fixed input, as its code may change after training."""
    quantities: dict[str, float]

    def measurements_to_certify(self) -> list[Measurement]:
        """Return measurements that hold each term once.

        Which of two values certifies is fixed beforehand, since picking the better would cost δ:
        `many_draws` gives every term but the batch loss, which needs the loss's own batches.
        """
        if not (self.measurement and self.many_draws):
            return [self.measurement] if self.measurement else []
        terms = {name: term for name, term in self.many_draws.terms.items() if name != "batch_loss"}
        batch_loss = {"batch_loss": self.measurement.terms["batch_loss"]}
        return [
            self.many_draws.model_copy(update={"terms": terms}),
            self.measurement.model_copy(update={"terms": batch_loss}),
        ]


class SearchRound(Settings):
    """One round of a search by halving."""

    share: float
    """The share of a full training's steps that each candidate took."""
    scores: dict[str, float | None]
    """By run, its score on the validation units, or None if it diverged. The lowest is best."""


class SearchRecord(Settings):
    """The record of a search by halving."""

    winner: str
    """The name of the run that is certified."""
    rounds: list[SearchRound]


class Assessment(Settings):
    """The record of the stage that certifies a run."""

    quantities: dict[str, float]
    unmet_targets: list[str] = Field(
        validation_alias="shortfalls", serialization_alias="shortfalls"
    )
    """Sentences on what was requested and could not be certified."""


class OwnBounds(Settings):
    """The record of the stage that computes a user's own bounds."""

    quantities: dict[str, float]
    warnings: list[str]
    """Sentences on the bounds that have no value."""
