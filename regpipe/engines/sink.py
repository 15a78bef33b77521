"""Streaming chunks into one Parquet file."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from pathlib import Path
from queue import Full, Queue

import polars as pl
from polars.io.plugins import register_io_source

# While the disk lags, Polars takes in a dozen frames. As slices, those hold on to only a chunk or two.
_SLICES = 8


def write_parquet(frame: pl.DataFrame, path: Path) -> None:
    with path.open("wb") as file:
        frame.write_parquet(file, compression="snappy")


def sink_parquet(chunks: Iterable[pl.DataFrame], path: Path) -> None:
    """Polars writes in a thread of its own, so that this one can make chunks and can be interrupted."""
    rest = iter(chunks)
    first, second = next(rest), next(rest, None)
    if second is None:
        write_parquet(first, path)
        return
    queue: Queue[pl.DataFrame | None] = Queue(1)

    def queued(*_: object) -> Iterator[pl.DataFrame]:
        while (chunk := queue.get()) is not None:
            yield from chunk.iter_slices(-(-first.height // _SLICES))

    def hand_over(chunk: pl.DataFrame | None) -> None:
        while not writing.done():
            with suppress(Full):
                return queue.put(chunk, timeout=0.1)
        return None

    with ThreadPoolExecutor(1) as pool, path.open("wb") as file:
        source = register_io_source(queued, schema=first.schema)
        writing = pool.submit(source.sink_parquet, file, compression="snappy", row_group_size=first.height)
        try:
            for chunk in chain([first, second], rest):
                hand_over(chunk)
                if writing.done():
                    break
        finally:
            hand_over(None)
            with suppress(Full):
                queue.put_nowait(None)  # The reader may outlive a sink that failed.
        writing.result()
