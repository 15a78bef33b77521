"""The exact effect of deleting each whole segment, by subtracting its sums."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from regpipe.design.layout import Layout
from regpipe.design.model import Model
from regpipe.design.projection import Whitening, whiten
from regpipe.engines.base import Engine
from regpipe.errors import InputError
from regpipe.fitting.planning import plan
from regpipe.fitting.solving import root_weight
from regpipe.fitting.statistics import Additions, fit_rows
from regpipe.fitting.tables import standard_errors, table, texts
from regpipe.limits import MAX_MODEL_SIZE
from regpipe.linear.arrays import Floats, Ints, blocks, diagonal_matrices, ratio, row_squares, times
from regpipe.linear.cholesky import RESOLUTION, cholesky
from regpipe.linear.distributions import t_p_value
from regpipe.names import shown
from regpipe.queries.asks import ONE, Moments, Totals, count

_MOST_WORK = 20 * MAX_MODEL_SIZE  # segments × columns²
_SMALLEST_BIAS = 0.1  # In residual standard deviations.


def segments_table(engine: Engine, model: Model, name: str) -> pl.DataFrame:
    design, coding = model.design, model.coding
    layout = plan(engine, coding, int(model.n_obs.sum()), name)
    assert layout.segment
    owner = (
        pl.DataFrame({"group": layout.group, "key": layout.segment[1]}).to_struct().rle_id().to_numpy().astype(np.intp)
    )
    first = np.flatnonzero(np.diff(owner, prepend=-1))
    if len(first) * coding.size**2 > _MOST_WORK:
        raise InputError(
            f"{len(first):,} segments of {name!r} pass the limit of {_MOST_WORK:,} on segments × columns²."
        )
    whitening = whiten(layout, model.whitener, norm="distance")
    rows = replace(fit_rows(model, layout, Additions([whitening.part])), more_keys=[name])
    moments = Moments([*whitening.names, ONE, "residual"], "in_fit", root_weight(design))
    counts = Totals({"n_obs": "1", "n_flagged": count("is_flagged")}, layout.n_cells, "cell_id", "in_fit")
    sums, totals = engine.scan(rows, [moments, counts])
    n_obs, n_flagged = (np.bincount(owner, totals[column]) for column in counts.values)
    mean, cooks, driver, shift, bias = np.hstack(
        list(_deletions(model, layout, whitening, sums.products, owner, first))
    )

    group, loses_rank = layout.group[first], driver < 0
    is_biased = (t_p_value(bias, model.df[group]) < 0.01 / (n_obs > 0).sum()) & (
        np.abs(mean) > _SMALLEST_BIAS * _typical(model)[group]
    )
    finding = np.where(loses_rank, 0, -1)
    finding[is_biased] = 1 + np.arange(is_biased.sum())
    sentences = (
        f"Its rows are {shown(abs(by), 3)} {'above' if by > 0 else 'below'} the model on average, "
        f"{abs(t):.3g} standard errors from none."
        for by, t in zip(mean[is_biased], bias[is_biased], strict=True)
    )
    keys = layout.segment[1].gather(first)
    columns = {
        "segment_column": [name] * len(first),
        "segment": pl.Series(design.columns[name].spell(keys), dtype=pl.String).set(keys.is_null(), None),
        "n_obs": n_obs,
        "n_flagged": n_flagged,
        "mean_residual": mean,
        "cooks_distance": cooks,
        "driver_term": texts(coding.labels, np.where(np.isnan(shift), -1, driver).astype(np.intp)),
        "shift_in_se": shift,
        "status": texts(["ok", "loses_rank"], loses_rank.astype(np.intp)),
        "finding": texts(
            ["Without it the model loses rank: some coefficient rests on this segment alone.", *sentences],
            finding,
        ),
    }
    order = np.lexsort((-np.nan_to_num(cooks, nan=-1), group))
    return table(coding, group, columns)[order[n_obs[order] > 0]]


def _typical(model: Model) -> Floats:
    """The residual standard deviation of a row of average weight."""
    return np.asarray(model.sigma * np.sqrt(ratio(model.n_obs, model.total_weight)))


def _deletions(
    model: Model, layout: Layout, whitening: Whitening, moments: Floats, owner: Ints, first: Ints
) -> Iterator[Floats]:
    """By segment: mean residual, Cook's distance, the column that moves most, its move, and the t of its bias."""
    size, edges = model.coding.size, np.append(first, len(owner))
    to_coefficients, errors = model.unshift(model.whitener), standard_errors(model)
    for part in blocks(len(first), size**2):
        cells, group = slice(edges[part.start], edges[part.stop]), layout.group[first[part]]
        gram = whitening.gram_by(owner[cells] - part.start, len(group), moments, cells)
        independent, sigma = model.independent[group], model.sigma[group]
        rest = cholesky(diagonal_matrices(independent) - gram[:, :size, :size], np.full(independent.shape, RESOLUTION))
        keeps_rank = (rest.independent == independent).all(axis=1)
        change = times(rest.whitener, times(rest.whitener.mT, gram[:, :size, -1]))
        change[~keeps_rank] = np.nan
        moves = ratio(times(to_coefficients[group], change), errors[group])
        driver = np.nan_to_num(np.abs(moves)).argmax(axis=1)
        weight, total = gram[:, size, size], gram[:, size, -1]
        # The t statistic of an indicator for the segment, were it added to the model.
        free = weight - row_squares(gram[:, :size, size])
        yield np.array(
            [
                ratio(total, weight),
                ratio(row_squares(change), model.rank[group] * sigma**2),
                np.where(keeps_rank, driver, -1),
                moves[np.arange(len(group)), driver],
                ratio(total, sigma * np.sqrt(np.where(free > 1e-9 * weight, free, 0))),
            ]
        )
