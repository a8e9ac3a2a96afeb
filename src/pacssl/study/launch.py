"""Start each job as a fork of one process that has imported PyTorch: that takes seconds."""

import multiprocessing
import os
import sys
import tempfile
from collections.abc import Container
from multiprocessing.connection import wait
from threading import Lock
from types import ModuleType
from typing import Any

from threadpoolctl import threadpool_limits

from pacssl.study import job
from pacssl.study.places import STAGES

# macOS's system libraries do not survive a fork, and a socket's path has at most 108 bytes.
_FORKS = sys.platform == "linux" and len(os.fsencode(tempfile.gettempdir())) <= 70
_PROCESSES: Any = multiprocessing.get_context("forkserver" if _FORKS else "spawn")
_THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_STARTING = Lock()


def launch(arguments: list[str], threads: int, tmpdir: str, expected: Container[str]) -> int:
    """Run a job to its end and return its exit status. The `expected` stages are imported once."""
    process = _PROCESSES.Process(target=_as_job, args=(arguments, threads, tmpdir))
    with _STARTING:
        stages = [f"pacssl.stages.make_{stage}" for stage in STAGES if stage in expected]
        _PROCESSES.set_forkserver_preload([__name__, *stages, "pacssl.stages.warm"])
        os.environ["PYTHONSAFEPATH"] = "1"  # a user's random.py must not stand in for Python's
        # Each job would run the main script again, which may be a user's call of Snakemake.
        script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
        try:
            process.start()
        finally:
            sys.modules["__main__"] = script
    wait([process.sentinel])
    with _STARTING:  # a start reads the status of every ended job, and it can be read only once
        process.join()
    return process.exitcode


def _as_job(arguments: list[str], threads: int, tmpdir: str) -> None:
    os.environ |= dict.fromkeys(_THREAD_LIMITS, str(threads)) | {"TMPDIR": tmpdir}
    threadpool_limits(threads)  # of the libraries that have read the environment already
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(threads)
    sys.argv[1:] = arguments
    job.main()
