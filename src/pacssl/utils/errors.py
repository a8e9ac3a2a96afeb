"""The one exception that users are meant to read."""


class InputError(ValueError):
    """A fault in settings, data or files. Its message names the cause and the remedy."""


GUARANTEE_FAILED = 3
"""The exit status of a command that finished with a refuted claim, an unmet target or an alarm."""
