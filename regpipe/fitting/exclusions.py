"""Counting the rows that are left out, and refusing data that leaves too few."""

from collections.abc import Mapping

from regpipe.design.design import Design
from regpipe.engines.base import Engine
from regpipe.errors import InputError
from regpipe.limits import LARGEST_VALUE
from regpipe.linear.arrays import Floats
from regpipe.names import listing
from regpipe.queries.asks import Totals, count, top
from regpipe.queries.rows import Rows

REASONS = {
    "missing": "with a missing value",
    "not_finite": f"with a value that is not finite (such as the log of 0, or one past {LARGEST_VALUE:g})",
    "zero_weight": "with zero weight",
}


def tallies(design: Design) -> dict[str, str]:
    """The totals of the first pass, besides its sums of products."""
    counts = {"rows": count("TRUE"), "usable": count("usable"), "missing": count("is_missing")}
    if design.weights:
        counts["zero_weight"] = count("is_finite AND NOT is_missing AND weight = 0")
        counts["negative"] = count("weight < 0")
        counts["log_weight"] = "CASE WHEN usable THEN LN(weight) END"
    return counts


def by_reason(totals: Mapping[str, Floats]) -> dict[str, int]:
    rows, usable, missing = (int(totals[name].sum()) for name in ("rows", "usable", "missing"))
    zero = int(totals["zero_weight"].sum()) if "zero_weight" in totals else 0
    return {"missing": missing, "not_finite": rows - usable - missing - zero, "zero_weight": zero}


def refuse_negative_weights(engine: Engine, rows: Rows, totals: Mapping[str, Floats]) -> None:
    if "negative" in totals and (number := int(totals["negative"].sum())):
        worst = engine.ask(Rows(rows.design, scoring=rows.scoring), top(["weight"], "weight < 0", "weight", 1)).item()
        raise InputError(
            f"Column {rows.design.weights!r} has a negative weight in {number:,} of its rows, such as {worst:g}. "
            "A weight is a precision, so correct those rows or leave them out with --where."
        )


def refuse_unusable(engine: Engine, design: Design) -> None:
    inputs = {name: design.number(name) for name in design.numbers}
    inputs |= {name: design.key(name) for name in design.keys if name not in design.by}
    filled = {f"filled {name}": count(f"{column} IS NOT NULL") for name, column in inputs.items()}
    totals = engine.ask(Rows(design), Totals(tallies(design) | filled, 1, "0"))
    refuse_negative_weights(engine, Rows(design), totals)
    if not totals["rows"][0]:
        raise InputError("The source has no rows, or none that pass --where.")
    reasons = ", ".join(f"{rows:,} {REASONS[name]}" for name, rows in by_reason(totals).items() if rows)
    empty = [name for name in inputs if not totals[f"filled {name}"][0]]
    raise InputError(f"No row can be used: {reasons}." + (f" There is no value in {listing(empty)}." if empty else ""))
