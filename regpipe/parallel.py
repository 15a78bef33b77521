"""Working on chunks in several threads, with results in order and few chunks in memory."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module
from itertools import chain, islice
from threading import Thread
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")


@cache
def _thread_pools() -> Any:
    return ThreadpoolController()


def single_threaded_blas() -> AbstractContextManager[object]:
    """Chunks are what is spread over the cores. BLAS's own threads would compete, and could change last digits."""
    limit: AbstractContextManager[object] = _thread_pools().limit(limits=1)
    return limit


def import_meanwhile(*modules: str) -> None:
    """Start importing what will be needed after a pass, while its workers are busy outside the interpreter."""
    if missing := [name for name in modules if name not in sys.modules]:
        Thread(target=lambda: [import_module(name) for name in missing]).start()


def ordered_map(work: Callable[[T], R], items: Iterable[T], workers: int) -> Iterator[R]:
    rest = iter(items)
    first = deque(islice(rest, 2))
    is_small = len(first) < 2
    items = chain((first.popleft() for _ in range(len(first))), rest)
    if is_small or workers == 1:
        yield from map(work, items)
        return
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
