"""Settings of the stages that follow training. They hold for a whole study."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from pacssl.schema import Settings


class MeasureSettings(Settings):
    passes: PositiveInt = 100
    """Passes over the certificate split, with fresh weights and views for every batch."""
    test_passes: PositiveInt = 5
    """Passes over the test split."""


class ProbeSettings(Settings):
    epochs: PositiveInt = 20
    """Epochs of the papers' Adam protocol."""
    learning_rate: PositiveFloat = 0.01
    """Adam's learning rate."""
    images: PositiveInt = 100_000
    """Most training images whose features are cached to fit the probes."""


class SigmaSettings(Settings):
    mean_views: PositiveInt = 10
    """Views of each training image that go into the class means."""
    views: PositiveInt = 5
    """Pairs of views of each test image that go into σ, σ′ and ζ."""
    images: PositiveInt = 100_000
    """Most training images that go into the class means."""


class CertificateSettings(Settings):
    delta: float = Field(default=0.04, gt=0, lt=1)
    """The probability that a certificate fails."""
    joint: bool = False
    """Share δ among all claims about a run, so that they hold together."""
    class_balance: Literal["measured", "uniform"] = "measured"
    """Transfer bounds use a lower bound on the rarest class's share, or assume equal shares."""
