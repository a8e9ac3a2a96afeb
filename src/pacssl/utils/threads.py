"""Keep the threads of PyTorch and NumPy from holding on to cores that other work needs."""

import os


def limit_spinning() -> None:
    """Let an idle thread sleep after a fraction of a millisecond, unless the user says otherwise.

    By default it spins for many milliseconds. On a busy machine, it then keeps the thread that it
    waits for from running. A library reads these variables once, so call this before its import.
    """
    if "OMP_WAIT_POLICY" not in os.environ:  # GOMP_SPINCOUNT would overrule it
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")  # GNU OpenMP's default is 300,000 rounds
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # 2¹⁶ cycles
