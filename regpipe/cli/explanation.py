"""What `explain` prints."""

import json

import polars as pl

from regpipe.audit.explanation import Explanation, Record
from regpipe.cli.terminal import heading, line, table
from regpipe.names import shown

_MOST_ROWS = 8


def print_explanation(explanation: Explanation, as_json: bool) -> None:
    if as_json:
        print(json.dumps(explanation.to_dict(), indent=2))
        return
    statistics = explanation.statistics
    flags = [name.removeprefix("is_").replace("_", " ") for name, value in statistics.items() if value is True]
    line(f"Row {explanation.row_number or ''}".strip() + f": {', '.join(flags) or 'not flagged'}", "bold")
    line(_values(explanation.inputs, 30))
    names = ("fitted", "residual", "leverage", "student_residual", "cooks_distance")
    line(_values({name: statistics[name] for name in names}, 5, digits=4))
    low, high = explanation.leverage_bounds
    others = explanation.n_identical - 1
    line(
        f"{'No other row has' if not others else f'{others:,} other rows have' if others > 1 else 'One other row has'} "
        f"these predictors, so its leverage could be from {shown(low)} to {shown(high)}."
    )

    heading("Where its leverage comes from")
    line(
        "Each term's part is what it adds to the terms before it, and its partial leverage what it adds to all others."
    )
    _largest(explanation.leverage_parts, "leverage")
    if explanation.axes:
        _axes(explanation)

    heading("The rows that pull its fitted value")
    line(
        f"Its residual shows {explanation.visible_share:.1%} of any error in its own response, "
        "less hat times the error in each other row's."
    )
    rows = [{**other, "inputs": _values(other["inputs"], 7)} for other in explanation.neighbours]
    table(
        pl.DataFrame(rows).select(*(["row_number"] if explanation.row_number else []), "hat", "residual", "inputs"),
        widest=100,
    )

    heading("What deleting it would do")
    if statistics["leverage"] == 1:
        line("The model would lose rank: some coefficient rests on this row alone.")
    else:
        _largest(explanation.coefficient_changes, "change_in_se")


def _axes(explanation: Explanation) -> None:
    axes = explanation.axes
    heading("Along the principal axes of the predictors")
    total, main = sum(axis["leverage"] for axis in axes), max(axes, key=lambda axis: axis["leverage"])
    line(f"The row is {shown(explanation.distance_from_centre)} from the centre.")
    if total and explanation.statistics["is_high_leverage"]:
        # On an axis that mixes columns and has little spread, the columns normally cancel.
        is_mixed = sum(abs(loading) > 0.3 for loading in main["loadings"].values()) > 1
        is_thin = main["eigenvalue"] < 0.2 * axes[0]["eigenvalue"]
        verdict = "it breaks a correlation that the other rows obey" if is_mixed and is_thin else "it is far out"
        line(
            f"Axis {main['axis']} gives {main['leverage'] / total:.0%} of its leverage beyond the centre's: {verdict}."
        )
    spelled = (
        " ".join(f"{value:+.2f} {name}" for name, value in axis["loadings"].items() if abs(value) > 0.15)
        for axis in axes
    )
    _largest([{**axis, "loadings": text} for axis, text in zip(axes, spelled, strict=True)], "leverage")


def _values(values: Record, most: int, digits: int = 7) -> str:
    pairs = [f"{name} = {'NULL' if value is None else shown(value, digits)}" for name, value in values.items()]
    return ", ".join(pairs[:most]) + (", ..." if len(pairs) > most else "")


def _largest(records: list[Record], by: str) -> None:
    """The records with the largest values, in their own order."""
    frame = pl.DataFrame(records, infer_schema_length=None)
    table(frame.filter(pl.col(by).cast(pl.Float64).abs().fill_null(0).rank("ordinal", descending=True) <= _MOST_ROWS))
    if frame.height > _MOST_ROWS:
        line(f"The largest {_MOST_ROWS} of {frame.height:,}. --json gives them all.")
