"""SQL expressions as Polars queries that are planned once, and then run on each chunk."""

import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache

import polars as pl

_WORD = re.compile(r"'[^']*'|\b[a-z]\w*")  # A string, or what could be a column.
_AS_WRITTEN = pl.QueryOptFlags.none()


def _parsed(columns: Mapping[str, str]) -> list[pl.Expr]:
    return [pl.sql_expr(sql).alias(name) for name, sql in columns.items()]


class Prepared(threading.local):
    """A query on a placeholder for its input. Planning would otherwise take a third of a chunk's time."""

    def __init__(self, build: Callable[[pl.LazyFrame], pl.LazyFrame]) -> None:
        self.build, self.waiting = build, list[pl.DataFrame]()
        self.queries: dict[object, pl.LazyFrame] = {}

    def __call__(self, frame: pl.DataFrame) -> pl.DataFrame:
        waiting, schema = self.waiting, (*frame.columns, *frame.dtypes)
        if schema not in self.queries:
            placeholder = pl.LazyFrame().map_batches(lambda _: waiting.pop(), schema=frame.schema)
            self.queries[schema] = self.build(placeholder)
            self.queries[schema].collect_schema()  # The query keeps the plan that this resolves.
        waiting.append(frame)
        # Polars' in-memory engine adds in a fixed order, and its streaming engine does not.
        return self.queries[schema].collect(engine="in-memory", optimizations=_AS_WRITTEN)


@lru_cache(16)
def aggregation(sums: tuple[tuple[str, str], ...], key: str | None) -> Prepared:
    if key is None:
        return Prepared(lambda frame: frame.select_seq(_parsed(dict(sums))))
    return Prepared(lambda frame: frame.group_by(key).agg(_parsed(dict(sums))))


class Program:
    """Computes the wanted expressions from definitions that each use only earlier ones.

    What is not needed is left out, what is used once is written in place, and a column is dropped after its last
    use. So a result can often overwrite an operand that is still in the processor's cache.
    """

    def __init__(self, definitions: Iterable[tuple[str, str]], wanted: Iterable[str]) -> None:
        results = {sql: f"value{index}" for index, sql in enumerate(wanted)}
        columns = dict(definitions) | {name: sql for sql, name in results.items()}
        kept = _inlined(columns, set(results.values()))
        # By wanted expression: the column that holds it, which may be one of the input.
        self.outputs = {sql: kept.pop(name) if _is_name(kept[name]) else name for sql, name in results.items()}
        self.layers = _layers(kept, set(self.outputs.values()))
        self.inputs = list(dict.fromkeys(word for sql in kept.values() for word in _words(sql) if word not in kept))
        self.run = Prepared(self._build)

    def _build(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        """Expressions run in the calling thread, because the chunks are what is spread over the cores."""
        for expressions, finished in self.layers:
            frame = frame.with_columns_seq(expressions).drop(finished)
        return frame


@lru_cache(64)
def program(definitions: tuple[tuple[str, str], ...], wanted: tuple[str, ...]) -> Program:
    return Program(definitions, wanted)


def _words(sql: str) -> list[str]:
    return [word for word in _WORD.findall(sql) if not word.startswith("'")]


def _is_name(sql: str) -> bool:
    return re.fullmatch(r"[a-z]\w*", sql) is not None


def _inlined(columns: Mapping[str, str], results: set[str]) -> dict[str, str]:
    """The results, and the columns that they need more than once."""
    uses = Counter[str]()
    for name, sql in reversed(list(columns.items())):
        if name in results or uses[name]:
            # An alias passes on its own uses, and a result that is a column's name needs that column to be kept.
            uses.update(_words(sql) * (2 if name in results else uses[name]) if _is_name(sql) else _words(sql))
    kept, in_place = dict[str, str](), dict[str, str]()
    for name, sql in columns.items():
        if name in results or uses[name]:
            sql = _WORD.sub(lambda word: in_place.get(word[0], word[0]), sql)
            if name not in results and (uses[name] == 1 or _is_name(sql)):
                in_place[name] = sql if _is_name(sql) else f"({sql})"
            else:
                kept[name] = sql
    return kept


def _layers(columns: Mapping[str, str], outputs: set[str]) -> list[tuple[list[pl.Expr], list[str]]]:
    """The columns in as few layers as they allow, each with those that can be dropped after it."""
    depth, last_use = dict[str, int](), dict[str, int]()
    for name, sql in columns.items():
        operands = [word for word in _words(sql) if word in depth]
        depth[name] = 1 + max(map(depth.__getitem__, operands), default=0)
        last_use |= {operand: max(depth[name], last_use.get(operand, 0)) for operand in operands}
    return [
        (
            _parsed({name: sql for name, sql in columns.items() if depth[name] == layer}),
            [name for name, last in last_use.items() if last == layer and name not in outputs],
        )
        for layer in sorted(set(depth.values()))
    ]
