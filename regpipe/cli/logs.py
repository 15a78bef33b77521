"""What goes to standard error: warnings, errors, queries and progress bars."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from regpipe.names import printable, redact
from regpipe.progress import log, watcher

_STANDARD = set(vars(logging.makeLogRecord({}))) | {"message"}


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = f"{record.levelname.capitalize()}: " if record.levelno >= logging.WARNING else ""
        return prefix + printable(redact(super().format(record)), keep="\n")


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        extra = {name: value for name, value in vars(record).items() if name not in _STANDARD}
        message = redact(super().format(record))
        return json.dumps({"time": time, "level": record.levelname.lower(), "message": message, **extra}, default=str)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr)  # Looked up each time, since a progress bar swaps it.


def configure(log_format: str | None = None, quiet: bool = False, verbose: bool = False) -> None:
    if log_format is None:  # Before the arguments are parsed, so that errors in them have the right form.
        log_format = "json" if "--log-format json" in " ".join(sys.argv).replace("=", " ") else "text"
    handler = _Handler()
    handler.setFormatter(_Json() if log_format == "json" else _Text())
    log.handlers, log.propagate = [handler], False
    usual = logging.INFO if log_format == "json" else logging.WARNING
    log.setLevel(logging.DEBUG if verbose else logging.ERROR if quiet else usual)


@contextmanager
def progress_bar() -> Iterator[None]:
    if not sys.stderr.isatty() or log.level != logging.WARNING:
        yield
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=None)
        token = watcher.set(lambda stage, rows, total: bar.update(task, description=stage, completed=rows, total=total))
        try:
            yield
        finally:
            watcher.reset(token)
