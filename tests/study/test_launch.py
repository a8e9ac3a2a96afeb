import os
import subprocess
import sys
from textwrap import dedent

import pytest

# The server reads this in place of the real job, so each launch reports on its own process.
SPY = """
    import os, sys
    from threadpoolctl import threadpool_info
    from pacssl.study import job

    def main():
        pools = {pool["num_threads"] for pool in threadpool_info()}
        print(os.getppid(), *pools, os.environ["OMP_NUM_THREADS"], os.environ["TMPDIR"], flush=True)
        sys.exit(int(sys.argv[1]))

    job.main = main
"""
CALLER = """
    import os
    from pacssl.study import launch

    preload = launch._PROCESSES.set_forkserver_preload
    launch._PROCESSES.set_forkserver_preload = lambda names: preload([*names, "spy"])
    statuses = [launch.launch([status], threads, "here", {"certificate"})
                for status, threads in (("0", 1), ("3", 2))]
    print(os.getpid(), *statuses)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="other systems start each job afresh")
def test_jobs_fork_from_one_server_with_their_own_threads_and_status(tmp_path):
    (tmp_path / "spy.py").write_text(dedent(SPY))
    path = os.pathsep.join([str(tmp_path), *sys.path])
    output = subprocess.check_output(
        [sys.executable, "-c", dedent(CALLER)], env=os.environ | {"PYTHONPATH": path}, text=True
    )
    first, second, caller = (line.split() for line in output.splitlines())
    assert first[0] == second[0] != caller[0]
    assert (first[1:], second[1:]) == (["1", "1", "here"], ["2", "2", "here"])
    assert caller[1:] == ["0", "3"]
