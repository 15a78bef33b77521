"""The entry point: signals, exit codes, and errors as messages."""

import gc
import os
import signal
import sys
from typing import NoReturn

import typer

from regpipe.cli.commands import app
from regpipe.cli.logs import configure
from regpipe.errors import RegpipeError
from regpipe.progress import log

# Libraries read these when they are imported, so they are the command line's to set, and not a host program's.
_LIBRARY_SETTINGS = {
    "OPENBLAS_NUM_THREADS": "1",  # regpipe would not use its threads.
    "PYDANTIC_DISABLE_PLUGINS": "__all__",  # Looking for them reads every installed package's metadata.
    "_RJEM_MALLOC_CONF": "narenas:1",  # What one of Polars' threads frees, any other can then use.
    "POLARS_CSV_CHUNK_SIZE": "2000000",  # These keep less text waiting in memory.
    "POLARS_CSV_CHUNK_PREFETCH_LIMIT": "4",
    "POLARS_DEFAULT_LINEARIZER_BUFFER_SIZE": "1",
    "POLARS_DEFAULT_DISTRIBUTOR_BUFFER_SIZE": "1",
}
_LARGEST_ARRAY = 30_000_000


def main() -> NoReturn:
    code = _run()
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            code = code or 3
    if "pyspark" in sys.modules:
        sys.exit(code)
    os._exit(code)  # Everything is closed, and unloading the libraries would take a tenth of a small run.


def _terminate(number: int, _: object) -> NoReturn:
    raise KeyboardInterrupt(signal.Signals(number).name)


def _run() -> int:
    gc.disable()  # A run makes few cycles, and looking for them among the libraries' objects slows each import.
    for name, value in _LIBRARY_SETTINGS.items():
        os.environ.setdefault(name, value)
    bytes(_LARGEST_ARRAY)  # Once glibc has freed a block, it keeps smaller ones for reuse, and spares their faults.
    sys.setswitchinterval(2e-4)  # A worker that returns from numpy or Polars should not wait long for the interpreter.
    signal.signal(signal.SIGTERM, _terminate)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    configure()
    command = typer.main.get_command(app)
    try:
        with command.make_context("regpipe", sys.argv[1:] or ["--help"]) as context:
            command.invoke(context)
    except typer.Exit as stop:
        return stop.exit_code
    except BrokenPipeError:  # The reader, such as head, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except BaseException as error:
        message, code = _describe(error)
        if message.startswith("Unexpected"):
            log.debug("Where it happened:", exc_info=True)
        log.error("%s", message, extra={"exit_code": code})
        return code
    return 0


def _describe(error: BaseException) -> tuple[str, int]:
    if isinstance(error, RegpipeError):
        return str(error), error.exit_code
    if hasattr(error, "format_message"):  # Typer's usage errors.
        return f"{error.format_message()} See --help.", 2
    if isinstance(error, KeyboardInterrupt) or isinstance(error.__cause__, KeyboardInterrupt):
        return "Interrupted. The previous result, if any, is unchanged.", 3
    if isinstance(error, MemoryError):
        return "Out of memory. Use fewer groups, levels or terms.", 3
    if isinstance(error, OSError) or "os error" in str(error):
        return f"The run failed: {error}", 3
    return f"Unexpected {type(error).__name__}: {error}. Run again with --verbose to see where.", 3
