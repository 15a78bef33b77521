"""Choosing which factors make cells, and which become 0/1 features.

A cell factor costs nothing per row, but each cell costs a small factorization. So the factors with the most
levels make cells for as long as that is cheaper than their indicators.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from regpipe.design.coding import Coding
from regpipe.design.layout import Layout, slots_of
from regpipe.design.lookup import locate
from regpipe.engines.base import Engine
from regpipe.errors import InputError
from regpipe.limits import MAX_MODEL_SIZE, MAX_SEGMENTS
from regpipe.names import listing
from regpipe.queries.asks import tally
from regpipe.queries.rows import Rows

FEW_CELLS = 300  # So few that all combinations get a cell, whether or not they occur.
_NOT_WORTH_COUNTING = 40_000
_MOST_CELLS = 400_000


def plan(engine: Engine, coding: Coding, n_rows: int, segment: str | None = None) -> Layout:
    order = _largest_first(coding)
    if not segment and (not order or coding.n_groups * _combinations(coding, order) <= FEW_CELLS):
        return _all_combinations(coding, order)

    def rank(layout: Layout) -> tuple[int, float]:
        return max(_numbers(layout), MAX_MODEL_SIZE), _cost(layout, n_rows)

    layouts = _candidates(engine, coding, order, segment)
    best = next(layouts)
    for layout in layouts:
        if rank(layout) < rank(best):
            best = layout
        elif best.cell_factors and _numbers(best) <= MAX_MODEL_SIZE:
            break  # More cells would only cost more, and counting them takes a pass.
    names = [coding.design.factors[index].name for index in order] + ([segment] if segment else [])
    engine.resources.require(_numbers(best), f"The levels of {listing(names)} occur in too many combinations")
    return best


def plan_for_any_rows(coding: Coding) -> Layout:
    """The layout with the fewest numbers to write down, among those that cover every combination of levels."""
    order = _largest_first(coding)
    choices = [order[:count] for count in range(len(order) + 1)]
    sizes = [_combinations(coding, choice) * len(slots_of(coding, choice).features) ** 2 for choice in choices]
    if coding.n_groups * min(sizes) > MAX_MODEL_SIZE // 10:
        raise InputError(f"This model takes more than {MAX_MODEL_SIZE // 10:,} numbers to write as SQL. Use score.")
    return _all_combinations(coding, choices[sizes.index(min(sizes))])


def _largest_first(coding: Coding) -> tuple[int, ...]:
    return tuple(sorted(range(len(coding.levels)), key=lambda index: -len(coding.levels[index].values)))


def _combinations(coding: Coding, factors: Sequence[int]) -> int:
    return math.prod(len(coding.levels[index].values) for index in factors)


def _numbers(layout: Layout) -> int:
    return layout.n_cells * len(layout.features) ** 2


def _cost(layout: Layout, n_rows: int) -> float:
    """Roughly, nanoseconds for the two passes."""
    features, columns, cells = len(layout.features), layout.coding.size, layout.n_cells
    is_gathered = cells > 1 and (features < 11 or features**2 * min(n_rows, 60_000) < 10_000 * cells)
    per_row = 10 * features + features**2 * (1.5 if is_gathered else 0.2)
    per_cell = 5000 + 40 * features**2 + columns * features * (5 + features / 3)
    return n_rows * per_row + cells * per_cell


def _candidates(engine: Engine, coding: Coding, order: tuple[int, ...], segment: str | None) -> Iterator[Layout]:
    for count in range(len(order) + 1):
        factors = order[:count]
        if not segment and (count < 2 or coding.n_groups * _combinations(coding, factors) <= _NOT_WORTH_COUNTING):
            yield _all_combinations(coding, factors)
        elif layout := _occurring(engine, coding, factors, segment):
            yield layout
        elif count == 0:
            raise InputError(f"Column {segment!r} makes more than the limit of {MAX_SEGMENTS:,} segments.")
        else:
            return


def _all_combinations(coding: Coding, factors: tuple[int, ...]) -> Layout:
    group, level = np.arange(coding.n_groups), np.zeros((coding.n_groups, 0), np.intp)
    for index in factors:
        cell, added = np.nonzero(coding.levels[index].seen[group])
        group, level = group[cell], np.column_stack([level[cell], added])
    return Layout(coding, factors, slots_of(coding, factors), np.arange(coding.n_groups), group, level)


def _occurring(engine: Engine, coding: Coding, factors: tuple[int, ...], segment: str | None) -> Layout | None:
    design, most = coding.design, _MOST_CELLS if factors else MAX_SEGMENTS
    more = [segment] if segment else []
    keys = [design.key(name) for name in (*design.by, *more, *(design.factors[index].name for index in factors))]
    found = engine.ask(Rows(design, keys_only=True, more_keys=more), tally(keys, most))
    if found.height > most:
        return None
    whole = _all_combinations(coding, ())
    cells = pl.DataFrame(
        {
            "group": pl.zeros(found.height, pl.Int64, eager=True) if not design.by else locate(found, whole.group_keys),  # type: ignore[arg-type]
            **({"segment": found[design.key(segment)]} if segment else {}),
            **{
                f"level{index}": locate(
                    found, coding.levels[index].values.to_frame(design.key(design.factors[index].name))
                )
                for index in factors
            },
        }
    )
    cells = cells.drop_nulls([name for name in cells.columns if name != "segment"]).sort(cells.columns, nulls_last=True)
    for index in factors:
        cells = cells.filter(coding.levels[index].seen[cells["group"].to_numpy(), cells[f"level{index}"].to_numpy()])
    if cells.is_empty():
        return None
    level = np.array([cells[f"level{index}"].to_numpy() for index in factors], np.intp).reshape(-1, cells.height).T
    split = (segment, cells["segment"]) if segment else None
    return Layout(coding, factors, slots_of(coding, factors), whole.members, cells["group"].to_numpy(), level, split)
