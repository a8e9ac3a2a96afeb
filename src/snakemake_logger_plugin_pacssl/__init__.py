"""Snakemake's `--logger pacssl`, which writes the journal that `pacssl status` reads."""

from logging import LogRecord

from snakemake_interface_logger_plugins.base import LogHandlerBase


class LogHandler(LogHandlerBase):
    """Passes each of Snakemake's log records on to a `Recorder`."""

    writes_to_stream = writes_to_file = needs_rulegraph = False
    has_filter = has_formatter = True  # otherwise --quiet would hide events from it

    def __post_init__(self) -> None:
        # Snakemake imports this package for every workflow, so the library is imported only here.
        from pacssl.runner.recorder import Recorder

        self._recorder = Recorder(self.common_settings.dryrun)

    def emit(self, record: LogRecord) -> None:
        try:
            self._recorder.handle(record)
        except Exception:  # it must not end the thread, which serves all logger plugins
            self.handleError(record)

    def close(self) -> None:
        self._recorder.close()
        super().close()
