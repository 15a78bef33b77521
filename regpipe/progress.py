"""How a run reports on itself: log records, stage timings and a hook for progress bars."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

log = logging.getLogger("regpipe")

Watcher = Callable[[str, int, int | None], None]
watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@dataclass
class Journal:
    """What `run.json` says about the course of a run."""

    timings: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    current: str = ""

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        self.current, start = name, time.perf_counter()
        self.advance(0, None)
        yield
        seconds = time.perf_counter() - start
        self.timings[name] = round(self.timings.get(name, 0) + seconds, 4)
        log.info("%s took %.2f s", name, seconds, extra={"stage": name, "seconds": seconds})

    def advance(self, rows: int, total: int | None) -> None:
        if watch := watcher.get():
            watch(self.current, rows, total)

    def warn(self, message: str) -> None:
        self.warnings.append(message)
        log.warning("%s", message)
