"""Snakemake as a child that ends, with all its jobs, when its parent is told to or is killed."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO

import psutil

_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run_snakemake(
    arguments: list[str],
    environment: dict[str, str],
    output: IO[bytes],
    errors: IO[bytes],
    meanwhile: Callable[[], object],
) -> int:
    """Returns its status, or 128 and the number of the signal that stopped it."""
    command, received = [sys.executable, "-P", "-m", __name__, *arguments], []
    streams = {"stdin": subprocess.PIPE, "stdout": output, "stderr": errors}

    def end(number: int, _: object) -> None:
        received.append(number)
        child.stdin.close()

    before = {number: signal.getsignal(number) for number in _ENDINGS}
    with subprocess.Popen(command, env=environment, **streams) as child:  # type: ignore[call-overload]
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
    if received:
        return 128 + received[0]
    return status if status >= 0 else 128 - status


def _end_with_the_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # until the parent closes the pipe, or dies
    jobs = psutil.Process().children(recursive=True)
    # On SIGTERM Snakemake would wait for its jobs. On SIGINT it cancels a cluster's too.
    os.kill(os.getpid(), signal.SIGINT)
    for job in jobs:
        with suppress(psutil.Error):
            job.terminate()


def _interrupt_once(*_: object) -> None:
    """Ctrl-C arrives twice, from the terminal and through the parent."""
    signal.signal(signal.SIGINT, lambda *_: None)
    raise KeyboardInterrupt


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        signal.signal(signal.SIGINT, _interrupt_once)
        threading.Thread(target=_end_with_the_parent, daemon=True).start()
        from snakemake.cli import main

        sys.argv[0] = "snakemake"  # as its messages call it
        main(sys.argv[1:])
    sys.exit(130)
