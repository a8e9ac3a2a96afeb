"""Settings of the stages that follow training. They hold for a whole study."""

from typing import Annotated

from pydantic import PositiveFloat

from pacssl.utils.schema import Images, Repeats, Settings, int_range


class MeasureSettings(Settings):
    passes: Annotated[int, int_range(0, 100_000)] = 100
    """Passes over the certificate split, with fresh weights and views for every batch.

    0 leaves out the bounds on the posterior's average, `certified.*` and `published.*`.
    """
    units_per_draw: Annotated[int, int_range(2, 65_536)] | None = None
    """Units that share a draw of the posterior's weights. Unset: a batch.

    The Monte Carlo error falls with the draws, so few units a draw make few passes enough.
    """
    fixed_passes: Repeats = 4
    """Passes that are averaged for the fixed networks of `holdout.*` and `drawn.*`."""
    test_passes: Repeats = 5
    """Passes over the test split."""


class ProbeSettings(Settings):
    epochs: Repeats = 20
    """Epochs of the papers' Adam protocol."""
    learning_rate: PositiveFloat = 0.01
    """Adam's learning rate."""
    images: Images = 100_000
    """Most training images whose features are cached to fit the probes."""


class SigmaSettings(Settings):
    mean_views: Repeats = 10
    """Views of each training image that go into the class means."""
    views: Repeats = 5
    """Pairs of views of each test image that go into σ, σ′ and ζ."""
    images: Images = 100_000
    """Most training images that go into the class means."""
