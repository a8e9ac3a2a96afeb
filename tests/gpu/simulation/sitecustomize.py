"""With this folder and `tests` on PYTHONPATH, each job of the workflow finds a simulated card."""

import os
import sys
from contextlib import ExitStack

_UNTIL_EXIT = ExitStack()


def give_card():
    if "pacssl.jobs.worker" in sys.modules and "torch" in sys.modules:
        from gpu.simulated_card import simulated_card

        _UNTIL_EXIT.enter_context(simulated_card())


os.register_at_fork(after_in_child=give_card)
