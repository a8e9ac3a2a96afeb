"""The settings of the stages that evaluate a trained encoder. They hold for a whole study.

They are apart from the other study settings because these stages import them: an edit of this file
makes those stages run again, and an edit of the others must not.
"""

from typing import Annotated

from pydantic import PositiveFloat

from pacssl.utils.schema import Images, Repeats, Settings, int_range


class MeasureSettings(Settings):
    """The `measure` block: how often each split is passed through the encoder."""

    passes: Annotated[int, int_range(0, 100_000)] = 100
    """Passes over the certificate split, with fresh weights and views for every batch.

    0 leaves out the bounds on the posterior's average, `certified.*` and `published.*`.
    """
    units_per_draw: Annotated[int, int_range(2, 65_536)] | None = None
    """How many units share one draw of the posterior's weights. By default, a whole batch.

    The Monte Carlo error falls with the number of draws, so a small value needs fewer passes.
    """
    fixed_passes: Repeats = 4
    """Passes that are averaged for the fixed networks of `holdout.*` and `drawn.*`."""
    test_passes: Repeats = 5
    """Passes over the test split."""


class ProbeSettings(Settings):
    """The `probe` block: the papers' linear evaluation, which trains a probe with Adam."""

    epochs: Repeats = 20
    learning_rate: PositiveFloat = 0.01
    images: Images = 100_000
    """The largest number of training images on whose features the probes are fitted."""


class SigmaSettings(Settings):
    """The `sigma` block: the estimates of the papers' clustering statistics σ, σ′ and ζ."""

    mean_views: Repeats = 10
    """Views of each training image that go into the class means."""
    views: Repeats = 5
    """Pairs of views of each test image that go into σ, σ′ and ζ."""
    images: Images = 100_000
    """The largest number of training images that go into the class means."""
