from itertools import chain, repeat
from types import SimpleNamespace

import pytest

from pacssl.runner import prices


@pytest.mark.parametrize(("first", "later"), [(3, 0.004), (40, 0.004), (0.1, 0.02), (9, 5)])
def test_a_step_is_priced_without_its_start_up(monkeypatch, first, later):
    clock, durations = SimpleNamespace(now=0), chain([first], repeat(later))
    monkeypatch.setattr(prices, "time", SimpleNamespace(perf_counter=lambda: clock.now))

    def step():
        clock.now += next(durations)

    assert prices.median_seconds(step) == pytest.approx(later)
    assert clock.now <= first + max(later, 0.6)
