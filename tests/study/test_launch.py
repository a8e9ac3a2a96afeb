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
WITH_SPY = """
    import os
    from pacssl.study import launch

    preload = launch._PROCESSES.set_forkserver_preload
    launch._PROCESSES.set_forkserver_preload = lambda names: preload([*names, "spy"])
"""
# A pause before each reading of a status lets two threads reach for the same one.
CROWD = """
    import time
    from concurrent.futures import ThreadPoolExecutor
    from multiprocessing import forkserver

    read = forkserver.read_signed
    forkserver.read_signed = lambda pipe: time.sleep(0.02) or read(pipe)
    with ThreadPoolExecutor(6) as pool:
        print(*set(pool.map(lambda _: launch.launch(["0"], 1, "here", ()), range(30))))
"""
CALLER = """
    statuses = [launch.launch([status], threads, "here", {"certificate"})
                for status, threads in (("0", 1), ("3", 2))]
    print(os.getpid(), *statuses)
"""


pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="others start each job afresh")


def printed_by(caller, tmp_path):
    (tmp_path / "spy.py").write_text(dedent(SPY))
    path = os.pathsep.join([str(tmp_path), *sys.path])
    command = [sys.executable, "-c", dedent(WITH_SPY) + dedent(caller)]
    return subprocess.check_output(command, env=os.environ | {"PYTHONPATH": path}, text=True)


def test_a_job_keeps_its_status_while_another_starts(tmp_path):
    assert printed_by(CROWD, tmp_path).splitlines()[-1] == "0"


def test_jobs_fork_from_one_server_with_their_own_threads_and_status(tmp_path):
    first, second, caller = (line.split() for line in printed_by(CALLER, tmp_path).splitlines())
    assert first[0] == second[0] != caller[0]
    assert (first[1:], second[1:]) == (["1", "1", "here"], ["2", "2", "here"])
    assert caller[1:] == ["0", "3"]
