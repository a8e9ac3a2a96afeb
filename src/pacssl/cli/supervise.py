"""Run Snakemake as a child that ends, with all its jobs, when its parent is told to."""

import signal
import subprocess
import sys
from contextlib import suppress
from types import FrameType

import psutil

_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run_snakemake(arguments: list[str], environment: dict[str, str]) -> int:
    child = subprocess.Popen([sys.executable, "-m", __name__, *arguments], env=environment)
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
        status = child.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if received:
        print("Stopped. The same command goes on from the last checkpoints.", file=sys.stderr)
    return 128 + received[0] if received else status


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
