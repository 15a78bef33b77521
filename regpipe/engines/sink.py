"""Streaming chunks into one Parquet file, with only a few in memory however slow the disk is."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from queue import Full, Queue

import polars as pl
from polars.io.plugins import register_io_source

# While the disk lags, Polars queues seven frames of any size, and encodes one more for each of its threads. So
# empty frames take most of those places, and this setting, which it reads as a sink starts, limits the rest.
_SPACERS = 6
_IN_FLIGHT = "POLARS_INFLIGHT_SINK_MORSEL_LIMIT"


def write_parquet(frame: pl.DataFrame, path: Path) -> None:
    with path.open("wb") as file:
        frame.write_parquet(file, compression="snappy")


def sink_parquet(chunks: Iterable[pl.DataFrame], path: Path) -> None:
    """Polars writes in a thread of its own, so that this one can make chunks and can be interrupted."""
    rest = iter(chunks)
    head = [chunk for chunk in (next(rest), next(rest, None)) if chunk is not None]
    if len(head) == 1:
        write_parquet(head[0], path)
        return
    spacer, height = head[0].clear(), head[0].height
    queue: Queue[pl.DataFrame | None] = Queue(1)

    def queued(*_: object) -> Iterator[pl.DataFrame]:
        while (chunk := queue.get()) is not None:
            yield chunk
            del chunk
            yield from [spacer] * _SPACERS

    def hand_over(chunk: pl.DataFrame | None) -> None:
        while not writing.done():
            with suppress(Full):
                return queue.put(chunk, timeout=0.1)
        return None

    with _few_in_flight(), path.open("wb") as file, ThreadPoolExecutor(1) as pool:
        source = register_io_source(queued, schema=spacer.schema)
        writing = pool.submit(source.sink_parquet, file, compression="snappy", row_group_size=height)
        try:
            for chunk in chain((head.pop(0) for _ in range(2)), rest):
                hand_over(chunk)
                del chunk
                if writing.done():
                    break
        finally:
            hand_over(None)
            with suppress(Full):
                queue.put_nowait(None)  # The reader may outlive a sink that failed.
        writing.result()


@contextmanager
def _few_in_flight() -> Iterator[None]:
    """A host program gets its own setting back."""
    is_ours = _IN_FLIGHT not in os.environ
    os.environ.setdefault(_IN_FLIGHT, "2")
    try:
        yield
    finally:
        if is_ours:
            os.environ.pop(_IN_FLIGHT, None)
