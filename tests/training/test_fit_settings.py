import pytest

from pacssl.training.fit_settings import PriorSettings


def test_the_rate_warms_up_and_decays():
    rates = [PriorSettings(learning_rate=2).learning_rate_at(step, 200) for step in range(200)]
    assert rates[:10] == sorted(rates[:10]) and rates[9:] == sorted(rates[9:], reverse=True)
    assert [rates[0], rates[100], rates[-1]] == pytest.approx([0.2, 1, 0], abs=1e-3)


def test_the_trapezoid_is_flat_until_a_third_and_then_falls_evenly():
    settings = PriorSettings(learning_rate=2, schedule="trapezoid")
    rates = [settings.learning_rate_at(step, 300) for step in (2, 14, 100, 200, 299)]
    assert rates == pytest.approx([0.4, 2, 2, 1, 0.01])
