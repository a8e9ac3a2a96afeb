"""The progress of a run and its time left, for jobs whose times are known."""

import pytest

from pacssl.runner.journal import JobStatus, describe_progress, seconds_left, share_done
from pacssl.utils.progress import Heartbeat


def job(kind, state, started=None, ended=None, **beat):
    beat = Heartbeat(**beat) if state == "running" else None
    return JobStatus("", "", "", state, "", True, 10, kind, started, ended, beat=beat)


def test_the_time_left_follows_the_speed_of_each_kind_and_the_number_of_parallel_jobs():
    # Two at a time. A slow job takes 100 s and a quick one 10 s, whatever their weights say.
    jobs = [job("quick", "done", 1000, 1010) for _ in range(2)]
    jobs += [job("slow", "running", 1010, share=0.5, seconds_left=50) for _ in range(2)]
    jobs += [job(kind, "waiting") for kind in ("slow", "slow", "quick", "quick")]
    assert (share_done(jobs), seconds_left(jobs, 1060)) == pytest.approx((3 / 8, 50 + 100 + 10))
    assert (share_done(jobs[4:]), seconds_left(jobs[4:], 1060)) == (0, None)


def test_the_time_left_counts_down_until_a_job_is_overdue():
    quick = [job("quick", "done", 1000, 1010) for _ in range(2)]
    silent = [*quick, job("slow", "running", 1010)]
    assert [seconds_left(silent, now) for now in (1012, 1016, 1100)] == [8, 4, None]
    counting = job("slow", "running", 1010, loop="features: 5 of 9 images", seconds_left=180)
    shown = describe_progress([*quick, counting])
    assert shown.endswith("about 3 min left (features: 5 of 9 images)")
