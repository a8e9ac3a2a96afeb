"""A sample's rows and units."""

import numpy as np
import pytest

from pacssl.evaluation.sample import Sample


def test_the_rows_of_a_group_are_one_unit_and_may_not_be_scattered():
    assert Sample.of(np.zeros(4, int), np.array([7, 7, 2, 5])).units.sizes.tolist() == [2, 1, 1]
    with pytest.raises(ValueError, match="consecutive"):
        Sample.of(np.zeros(4, int), np.array([7, 2, 7, 5]))
