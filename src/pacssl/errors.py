"""The one exception that users are meant to read."""


class InputError(ValueError):
    """A fault in settings, data or files. Its message names the cause and the remedy."""
