"""A loop's speed, and the outcome that a job leaves in its heartbeat."""

from unittest.mock import Mock

import pytest

from pacssl.utils import progress
from pacssl.utils.progress import Heartbeat, keep_heartbeat, record_exit


def test_a_failure_keeps_its_own_cause_and_a_kill_is_given_one(tmp_path):
    log = tmp_path / "job.log"
    with pytest.raises(KeyError), keep_heartbeat(log):
        assert Heartbeat.read(log).alive
        raise KeyError("width")
    assert record_exit(log, 1) == "KeyError: 'width'"
    Heartbeat().write(log)
    assert "memory" in record_exit(log, -9) and not Heartbeat.read(log).alive
    assert not Heartbeat(time=0).alive  # this process began later, and only has the same pid


def test_a_loops_speed_leaves_out_the_warm_up(monkeypatch, capsys):
    clock = Mock()
    monkeypatch.setattr(progress, "time", clock)
    clock.monotonic.return_value = 0
    with progress.progress("features", 1000, done=200, unit="images") as loop:
        for clock.monotonic.return_value in (60, 65, 70):
            loop.update(100)
        assert (loop.seconds_left, loop.share) == (25, 3 / 8)
    lines = ["features: 300 of 1,000 images", "features: 500 of 1,000 images"]
    assert capsys.readouterr().err.splitlines() == lines
