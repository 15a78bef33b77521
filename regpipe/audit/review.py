"""The flagged rows in the order in which to look at them, each with what makes it odd."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta

import numpy as np
import polars as pl

from regpipe.audit.points import Points, columns_for
from regpipe.design.design import Design
from regpipe.design.lookup import locate
from regpipe.design.model import Model
from regpipe.fitting.tables import table
from regpipe.formula.syntax import Name, Node, label
from regpipe.glossary import TABLES
from regpipe.limits import MAX_MODEL_SIZE
from regpipe.linear.arrays import column_squares, ratio, row_squares
from regpipe.names import shown
from regpipe.queries.asks import Select, tally, top
from regpipe.queries.rows import Rows
from regpipe.sources.base import renamed

_FEWEST_FETCHED = 400  # The report draws more of the flagged rows than a short review lists.


def asks(rows: Rows, output: Mapping[str, str], length: int) -> dict[str, Select]:
    design = rows.design
    by, keys = (
        [design.key(name) for name in design.by],
        [design.key(factor.name) for factor in design.factors],
    )
    columns = dict.fromkeys([*output.values(), *columns_for(rows), *by, *keys, "oddity", "is_rare"])
    order = "is_rare, oddity DESC" + (", row_number" if "row_number" in columns else "")
    counts = {f"levels of {key}": tally([*by, key], MAX_MODEL_SIZE, "in_fit") for key in keys}
    return {"review": top(list(columns), "is_flagged", order, max(length, _FEWEST_FETCHED)), **counts}


def review_table(
    model: Model,
    found: pl.DataFrame,
    points: Points,
    answers: Mapping[str, pl.DataFrame],
    output: Mapping[str, str],
    length: int,
) -> pl.DataFrame:
    found = found.head(length)
    rare = _rare_levels(model, found, answers)
    reasons = [
        rare[row] if found["is_rare"][row] else reason
        for row, reason in zip(range(found.height), _numeric_reasons(model, points), strict=False)
    ]
    driver, reason = (pl.Series([each[index] for each in reasons], dtype=pl.String) for index in (0, 1))
    own = {"review_rank": np.arange(1, found.height + 1), "reason": reason, "driver_term": driver}
    start = table(model.coding, points.group[: found.height], own)
    keys = start.columns[: len(model.design.by)]
    rest = {
        f"input_{name}" if name.lower() in TABLES["review"] else name: sql
        for name, sql in output.items()
        if name not in keys
    }
    return start.hstack(renamed(found[list(rest.values())], rest))


def _numeric_reasons(model: Model, points: Points) -> Iterator[tuple[str, str]]:
    """Regress each column of [X y] on all the others. The driver is the one whose removal takes most leverage."""
    coding, design, group = model.coding, model.design, points.group
    assert design.response
    squares = (model.sigma**2 * model.df)[group]
    inverse_squares = np.nan_to_num(ratio(1, squares))[:, None]
    slopes = np.column_stack([-model.estimate[group], np.ones(len(group))])
    pull = np.pad(points.pull, ((0, 0), (0, 1))) + slopes * points.residual[:, None] * inverse_squares
    precision = np.pad(row_squares(model.whitener)[group], ((0, 0), (0, 1))) + slopes**2 * inverse_squares
    leverage = points.weight * (row_squares(points.whitened) + points.residual**2 * inverse_squares[:, 0])
    values = np.column_stack([points.values, points.response])
    terms = [design.terms[index] for index in coding.term]
    is_plain = np.array([*(bool(term.numeric) and not term.factors for term in terms), True])
    is_numeric = is_plain | (np.array([*(bool(term.numeric) for term in terms), True]) & (values != 0))
    share = np.nan_to_num(points.weight[:, None] * ratio(pull**2, precision)) * is_numeric
    expected = values - ratio(pull, precision * (1 - leverage[:, None] + share).round(12))
    labels = [*coding.labels, label(design.response)]
    variables = [*(term.variables for term in terms), (design.response,)]

    def spell(column: int, value: float, digits: int) -> str:
        return _spelled(design, variables[column], float(value), digits)

    mean = model.shift[:, :-1] + ratio(model.root[:, 0], np.sqrt(model.total_weight)[:, None]) * design.intercept
    spread = np.sqrt(ratio(column_squares(model.root[:, int(design.intercept) :]), model.total_weight[:, None]))
    distance = np.nan_to_num(ratio(np.abs(points.values - mean[group]), spread[group])) * is_plain[:-1]
    for row, (driver, far) in enumerate(zip(share.argmax(axis=1), distance.argmax(axis=1), strict=True)):
        # A row can be far out and yet agree with itself: a very large stone is long, wide and heavy.
        is_consistent = (
            share[row, driver] < 0.25 * points.weight[row] * distance[row, far] ** 2 / model.total_weight[group[row]]
        )
        if (is_consistent or np.isnan(expected[row, driver])) and distance[row, far]:
            where = f"{distance[row, far]:.3g} standard deviations from {'its mean' if design.intercept else 'zero'}"
            yield labels[far], f"{labels[far]} = {spell(far, values[row, far], 6)} is {where}"
        elif np.isnan(expected[row, driver]) or not share[row, driver]:
            yield labels[-1], "The row has so much weight that the model follows it"
        else:
            digits = _digits_to_tell(values[row, driver], expected[row, driver])
            given, suggested = (
                spell(driver, values[row, driver], max(digits, 5)),
                spell(driver, expected[row, driver], digits),
            )
            yield labels[driver], f"{labels[driver]} = {given}, where the other columns suggest {suggested}"


def _digits_to_tell(given: float, expected: float) -> int:
    return int(np.clip(np.log10(abs(given) / (abs(given - expected) or np.inf) + 1) + 3, 3, 15))


def _spelled(design: Design, variables: Sequence[Node], value: float, digits: int) -> str:
    """A column's value. Days and seconds since 1970 are shown as the dates and times that they stand for."""
    kinds = [design.columns[node.name].kind if isinstance(node, Name) else "" for node in variables]
    seconds = round(value) * 86_400 if kinds == ["date"] else round(value)
    if kinds not in (["date"], ["timestamp"], ["instant"]) or not -6e10 < seconds < 2e11:
        return shown(value, digits)
    moment = datetime(1970, 1, 1) + timedelta(seconds=seconds)
    return str(moment.date() if kinds == ["date"] else moment)


def _rare_levels(model: Model, found: pl.DataFrame, answers: Mapping[str, pl.DataFrame]) -> Sequence[tuple[str, str]]:
    design = model.design
    if not design.factors or found.is_empty():
        return []
    counts, levels = [], []
    for factor in design.factors:
        key = design.key(factor.name)
        tallied = answers[f"levels of {key}"]
        counts.append(tallied["n"].gather(locate(found, tallied.drop("n"))).to_numpy())
        levels.append([f"{label(factor)} = {name}" for name in design.columns[factor.name].spell(found[key])])
    reasons = []
    for row, rarest in enumerate(np.argmin(counts, axis=0)):
        rows = counts[rarest][row]
        if rows * found["leverage"][row] <= 4 or len(counts) == 1:
            text = f"{levels[rarest][row]} is a rare level, with {rows:,} row{'s' * bool(rows > 1)}"
        else:
            text = f"{', '.join(each[row] for each in levels)} is a rare combination of levels"
        reasons.append((label(design.factors[rarest]), f"{text}, which is all that gives this row its leverage"))
    return reasons
