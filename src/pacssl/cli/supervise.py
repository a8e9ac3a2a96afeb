"""Run Snakemake as a child that ends, with all its jobs, when its parent is told to."""

import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import IO

import psutil

_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def all_cores() -> int:
    """What `--cores all` means."""
    from snakemake.utils import available_cpu_count

    return available_cpu_count()


def run_snakemake(
    arguments: list[str],
    environment: dict[str, str],
    output: IO[bytes],
    errors: IO[bytes],
    meanwhile: Callable[[], object],
) -> int:
    """Returns its status, or 128 and the number of the signal that stopped it."""
    command = [sys.executable, "-m", __name__, *arguments]
    child = subprocess.Popen(command, env=environment, stdout=output, stderr=errors)
    received = []

    def end(number: int, _: FrameType | None) -> None:
        received.append(number)
        with suppress(psutil.Error):
            jobs = psutil.Process(child.pid).children(recursive=True)
            # On SIGTERM Snakemake would wait for its jobs. On SIGINT it cancels a cluster's too.
            child.send_signal(signal.SIGINT)
            for job in jobs if len(received) == 1 else ():
                with suppress(psutil.Error):
                    job.terminate()

    before = {number: signal.getsignal(number) for number in _ENDINGS}
    try:
        for number, handler in before.items():
            if number != signal.SIGHUP or handler != signal.SIG_IGN:  # as under nohup
                signal.signal(number, end)
        while (status := child.poll()) is None:
            if not received:
                meanwhile()
            with suppress(subprocess.TimeoutExpired):
                child.wait(timeout=1)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return 128 + received[0] if received else status if status >= 0 else 128 - status


def _interrupt_once(*_: object) -> None:
    """Ctrl-C arrives twice, from the terminal and from the parent."""
    signal.signal(signal.SIGINT, lambda *_: None)
    raise KeyboardInterrupt


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        signal.signal(signal.SIGINT, _interrupt_once)
        from snakemake.cli import main

        main(sys.argv[1:])
    sys.exit(130)
