"""The network that is deployed: the prior's mean, or the frozen encoder."""

import sys
from contextlib import redirect_stdout

import torch
from torch import nn

from pacssl.errors import InputError
from pacssl.loading import rebuild
from pacssl.plugins import imported
from pacssl.settings.architecture import EncoderSettings
from pacssl.stored_run import StoredRun
from pacssl.trained import TrainedEncoder


def load_fixed(run: StoredRun, encoder: str | None) -> TrainedEncoder:
    """`encoder` is the user's `module:Class`. It must come from the user, never from a file."""

    def built(settings: EncoderSettings) -> nn.Module | None:
        name, arguments = settings.name, settings.arguments
        if not settings.own_module:
            if encoder not in (None, name):
                raise InputError(f"This run has the encoder {name}. Leave --encoder out.")
            return None
        if not encoder:
            raise InputError(
                f"This run has the module {name!r}, with the arguments {arguments}. No code that "
                "a file names is run, so if you trust these, name the module with --encoder."
            )
        build = imported(encoder)
        try:
            module = build(**arguments)
        except Exception as error:  # the user's module may raise anything
            raise InputError(f"Cannot build {encoder} with {arguments}: {error!r}.") from error
        if not isinstance(module, nn.Module):
            raise InputError(f"{encoder} gives a {type(module).__name__}, not a torch.nn.Module.")
        return module

    with redirect_stdout(sys.stderr):  # what a module prints is no answer
        return rebuild(run, "prior-mean", built, torch.device("cpu"))
