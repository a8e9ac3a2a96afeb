"""The exception whose message is shown to users, and the exit status of a failed guarantee."""

from pathlib import Path

GUARANTEE_FAILED = 3
"""The exit status of a command that finished with a refuted claim, an unmet target or an alarm."""


class InputError(ValueError):
    """A problem with the settings, data or files. Its message names the cause and the remedy."""


class DivergenceError(InputError):
    """A network's loss, weights or outputs are not finite."""


def unreadable_file_error(path: Path, cause: Exception | str) -> InputError:
    """Return the error to raise for a file of pacssl's that is missing or damaged."""
    if isinstance(cause, FileNotFoundError):
        return InputError(f"{path} does not exist.")
    return InputError(f"{path} is damaged ({cause}). Restore it, or delete it and run again.")
