"""`--logger pacssl` keeps the journal that `pacssl status` and the progress line read."""

from logging import LogRecord

from snakemake_interface_logger_plugins.base import LogHandlerBase


class LogHandler(LogHandlerBase):
    writes_to_stream = writes_to_file = needs_rulegraph = False
    has_filter = has_formatter = True  # so that --quiet hides no event from it

    def __post_init__(self) -> None:
        from pacssl.runner.recorder import Recorder  # every workflow imports this package

        self._recorder = Recorder(self.common_settings.dryrun)

    def emit(self, record: LogRecord) -> None:
        try:
            self._recorder.take(record)
        except Exception:  # the thread that calls this serves all plugins
            self.handleError(record)

    def close(self) -> None:
        self._recorder.close()
        super().close()
