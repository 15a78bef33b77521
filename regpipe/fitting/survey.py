"""What must be known before the sums: the groups, the levels, and a value near the middle of each column."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from regpipe.design.coding import Coding, Levels, code
from regpipe.design.design import Design
from regpipe.design.lookup import locate
from regpipe.engines.base import Engine
from regpipe.errors import InputError
from regpipe.fitting.exclusions import refuse_unusable
from regpipe.fitting.text_columns import check_levels, warn_of_variants
from regpipe.formula.syntax import Factor
from regpipe.formula.terms import Term
from regpipe.limits import MAX_COLUMNS, MAX_GROUPS, MAX_MODEL_SIZE
from regpipe.linear.arrays import Floats
from regpipe.names import listing, resolve
from regpipe.queries.asks import Select, Totals, count, tally
from regpipe.queries.dialects import number
from regpipe.queries.rows import Rows
from regpipe.queries.steps import ROWS, select_list

_PILOT_ROWS = 1000
_MOST_GROUP_LEVELS = MAX_MODEL_SIZE // 20


def survey(engine: Engine, design: Design) -> tuple[Coding, int]:
    """The model's columns, and the number of rows if it had to be counted for that."""
    by = [design.key(name) for name in design.by]
    keys = [design.key(factor.name) for factor in design.factors]
    asks = [tally([key], MAX_COLUMNS, "usable") for key in keys]
    if by:
        asks += [tally(by, MAX_GROUPS), *(tally([*by, key], _MOST_GROUP_LEVELS, "usable") for key in keys)]
    answers = engine.scan(Rows(design, keys_only=not keys), asks) if asks else []
    totals, (groups, *pairs) = answers[: len(keys)], answers[len(keys) :] or [pl.DataFrame()]
    for factor, counts in zip(design.factors, totals, strict=True):
        check_levels(engine, design, factor, counts)
    _refuse_too_many(design, totals, groups, pairs)
    if any(answer.is_empty() for answer in answers):
        refuse_unusable(engine, design)
    groups = groups.select(by).sort(by, nulls_last=True) if by else groups
    for name, values in zip(design.by, groups, strict=True):
        if values.dtype == pl.String:
            warn_of_variants(engine, name, values.unique())
    levels = [_levels(engine, design, *each, groups) for each in zip(design.factors, pairs or totals, strict=True)]
    return code(design, groups, levels, engine.resources), int(answers[0]["n"].sum()) if answers else 0


def _refuse_too_many(
    design: Design, totals: Sequence[pl.DataFrame], groups: pl.DataFrame, pairs: Sequence[pl.DataFrame]
) -> None:
    for factor, counts in zip(design.factors, totals, strict=True):
        if counts.height > MAX_COLUMNS:
            raise InputError(
                f"Column {factor.name!r} has more than {MAX_COLUMNS:,} levels, which is the limit on a model's "
                "columns. If it is an id, leave it out of the formula."
            )
    if groups.height > MAX_GROUPS:
        raise InputError(f"--by {listing(design.by)} makes more than the limit of {MAX_GROUPS:,} groups.")
    for factor, counts in zip(design.factors, pairs, strict=False):
        if counts.height > _MOST_GROUP_LEVELS:
            raise InputError(
                f"The levels of {factor.name!r} in the groups of {listing(design.by)} pass the limit of "
                f"{MAX_MODEL_SIZE:,} on groups × columns²."
            )


def _levels(engine: Engine, design: Design, factor: Factor, counts: pl.DataFrame, groups: pl.DataFrame) -> Levels:
    key = design.key(factor.name)
    values = counts[key].unique().sort()
    if factor.reference is not None:
        spelled = design.columns[factor.name].spell(values)
        reference = factor.reference if values.dtype == pl.String else factor.reference.removesuffix(".0")
        first = spelled.index(resolve(reference, spelled, f"level of {factor.name!r} called"))
        values = pl.concat([values[first : first + 1], values[:first], values[first + 1 :]])
    if len(values) == 1:
        engine.journal.warn(f"Column {factor.name!r} has only one level in the rows used.")
    n_groups = groups.height if design.by else 1
    engine.resources.require(
        n_groups * len(values), f"{factor.name!r} has {len(values):,} levels in {n_groups:,} groups"
    )
    seen = np.zeros((n_groups, len(values)), bool)
    seen[locate(counts, groups).to_numpy() if design.by else 0, locate(counts, values.to_frame()).to_numpy()] = True
    return Levels(values, seen)


def pilot(engine: Engine, coding: Coding) -> Floats:
    """A shift for each column of [X y], from the first rows. A poor one costs a refining pass, and no accuracy."""
    design = coding.design
    rows = Rows(design, head=_PILOT_ROWS)
    names = [*rows.feature_names, "given_response"]
    summary = []
    for start in range(0, len(names), engine.dialect.most_columns // 3):
        part = names[start : start + engine.dialect.most_columns // 3]
        sql = select_list({f"{f}_{name}": f"{f}({name})" for name in part for f in ("min", "sum", "max")})
        sql = f"SELECT COUNT(*) AS n, {sql} FROM {ROWS} WHERE usable"
        size, *values = engine.ask(rows, Select(sql, sql)).row(0)
        summary += values
    low, total, high = np.nan_to_num(np.array(summary, dtype=float)).reshape(-1, 3).T
    labels = [*(Term(feature.numeric).label for feature in rows.features[1:]), "The response"]
    _refuse_tiny(engine, design, dict(zip(names, labels, strict=True)), np.maximum(-low, high))
    # A multiple of a coarse power of two is taken from whole numbers exactly, and is 0 for centred columns.
    grid = np.ldexp(1.0, np.frexp(high - low)[1] - 4)
    middle = np.where(high > low, np.round(total / max(size, 1) / grid) * grid, low)
    by_term = dict(zip((feature.numeric for feature in rows.features), [0.0, *middle], strict=False))
    shift = np.array([by_term[term.numeric] for term in design.terms])
    return np.asarray(np.append(shift[coding.term], middle[-1]) * coding.shiftable)


def _refuse_tiny(engine: Engine, design: Design, labels: dict[str, str], largest: Floats) -> None:
    smallest = engine.dialect.smallest_scale
    suspects = [name for name, size in zip(labels, largest, strict=True) if 0 < size < smallest]
    if suspects:
        ordinary = {name: count(f"ABS({name}) >= {number(smallest)}") for name in suspects}
        for name, rows in engine.ask(Rows(design), Totals(ordinary, 1, "0", "usable")).items():
            if not rows[0]:
                raise InputError(f"{labels[name]} is below {smallest:g} in every row, too small to square. Rescale it.")
