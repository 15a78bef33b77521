"""Adding up chunks' sums by key, for more keys than fit in memory.

DuckDB's own spilling runs out of memory on wide rows, since it must hold a large share of them at once.
"""

import math
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from regpipe.engines.chunk import run
from regpipe.linear.kernel import runs
from regpipe.parallel import ordered_map
from regpipe.queries.asks import Grouping

_BUCKETS = 64
_MOST_VALUES = 2_000_000


def added_up(
    grouping: Grouping, partials: Iterable[pl.DataFrame], scratch: Path, workers: int
) -> Iterator[pl.DataFrame]:
    """The sums, in sorted parts that share no value of the keys. Each is added in the order of the chunks."""
    rest = iter(partials)
    total, is_all = _merged(grouping, rest, _MOST_VALUES)
    if is_all:
        yield total
        return

    def bucket(path: str) -> pl.DataFrame:
        with pa.OSFile(path) as file:
            return _merged(grouping, chain([total.clear()], map(pl.DataFrame, pa.ipc.open_stream(file))))[0]

    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        paths = [f"{folder}/{index}" for index in range(_BUCKETS)]
        _spread(chain([total], rest), grouping.keys, paths, total.clear().to_arrow().schema)
        yield from ordered_map(bucket, paths, workers)


def _spread(frames: Iterable[pl.DataFrame], keys: Sequence[str], paths: Sequence[str], schema: pa.Schema) -> None:
    """Append each row to the file that its keys hash to."""
    with ExitStack() as files:
        writers = [files.enter_context(pa.ipc.new_stream(path, schema)) for path in paths]
        for frame in frames:
            order, spans = runs((frame.select(keys).hash_rows() % len(paths)).to_numpy().astype(np.intp))
            table = frame[order].to_arrow()
            for index, span in spans:
                writers[index].write_table(table[span])


def _merged(grouping: Grouping, partials: Iterator[pl.DataFrame], most: float = math.inf) -> tuple[pl.DataFrame, bool]:
    """The partials as one, and whether that is all of them. It stops once it has more than `most` values."""
    parts, held = [next(partials)], 0
    for partial in partials:
        parts.append(partial)
        held += partial.height * partial.width
        if held > max(_MOST_VALUES, parts[0].height * partial.width):
            parts, held = [run(grouping.merge, pl.concat(parts))], 0
            if parts[0].height * partial.width > most:
                return parts[0], False
    # A GROUP BY gives its rows in any order, and they may yet be added up.
    return run(grouping.merge, pl.concat(parts)).sort(grouping.all_keys), True
