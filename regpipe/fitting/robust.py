"""Sandwich covariances, summed over whitened rows so that they are as accurate as the fit."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from regpipe.design.layout import Layout
from regpipe.design.model import Model
from regpipe.design.projection import Whitening, linear, project, whiten
from regpipe.engines.base import Engine
from regpipe.errors import InputError
from regpipe.fitting.statistics import LEVERAGE_ONE
from regpipe.linear.arrays import Floats, add_by, blocks, diagonal, ratio
from regpipe.linear.cholesky import cholesky
from regpipe.queries.asks import Grouping, Moments, count, top
from regpipe.queries.rows import Rows
from regpipe.queries.steps import query, steps

_POWERS = {"hc0": 0, "hc1": 0, "hc2": 1, "hc3": 2}
_ROWS_NAMED = 10


def with_robust_covariance(engine: Engine, layout: Layout, model: Model, kind: str) -> Model:
    design = model.design
    kind = "hc1" if design.cluster else kind
    whitening = whiten(layout, model.whitener, norm="distance")
    projection = project(layout, model.shift, [whitening.part, linear(layout, "centred_fit", model.estimate)], {})
    rows = Rows(design, layout, projection, steps("residuals", power=_POWERS[kind]))
    if design.cluster:
        meat, clusters = _clustered(engine, rows, whitening, design.cluster)
        scale = ratio(clusters, clusters - 1) * ratio(model.n_obs - 1, model.df)
        df = np.where(clusters > 1, clusters - 1, np.nan)
        _check_clusters(engine, model, clusters)
    else:
        alone = f"counted AND weight * distance > {LEVERAGE_ONE}"
        tallies = {"alone": count(alone)} if _POWERS[kind] else {}
        sums = engine.ask(rows, Moments(whitening.names, "counted", "score", tallies))
        meat, df = whitening.gram(sums.products), model.df
        scale = ratio(model.n_obs, df) if kind == "hc1" else np.ones(len(df))
        if tallies and sums.tallies["alone"].any():
            df = np.where(sums.tallies["alone"] > 0, np.nan, df)
            _name_rows(engine, rows, alone, kind, int(sums.tallies["alone"].sum()))
    df = np.where(model.is_fitted, df, np.nan)
    meat = meat * np.where((model.sigma > 0) & (df > 0), scale, 0)[:, None, None]
    factor = cholesky(meat, 1e-13 * diagonal(meat))
    return replace(model, robust_root=(factor.root * factor.independent[:, :, None]).mT, inference_df=df)


def _name_rows(engine: Engine, rows: Rows, condition: str, kind: str, total: int) -> None:
    design = rows.design
    shown = {
        design.key(name) if name in design.keys else design.number(name): name for name in design.by + design.predictors
    }
    shown = {"row_number": "row"} if engine.numbers_rows else dict(list(shown.items())[:6])
    found = engine.ask(rows, top(list(shown), condition, ", ".join(shown), _ROWS_NAMED))
    named = [
        ", ".join(f"{name} {value!r}" for name, value in zip(shown.values(), row, strict=True)) for row in found.rows()
    ]
    more = f"; and {total - len(named):,} more" if total > len(named) else ""
    engine.journal.warn(
        f"{kind.upper()} is undefined where a row has leverage 1, so the standard errors of that model are NULL: "
        f"{'; '.join(named)}{more}. Use --se hc1, or leave those rows out."
    )


def _check_clusters(engine: Engine, model: Model, clusters: Floats) -> None:
    single = model.is_fitted & (clusters < 2)
    message = f"Column {model.design.cluster!r} has only one value"
    if single.any() and (single == model.is_fitted).all():
        raise InputError(f"{message} in the rows of a fit, and clustered errors need at least two.")
    if single.any():
        engine.journal.warn(f"{message} in {single.sum():,} of the groups, whose standard errors are NULL.")


def _clustered(engine: Engine, rows: Rows, whitening: Whitening, cluster: str) -> tuple[Floats, Floats]:
    """The sum over clusters of each one's summed score times its transpose, and the number of clusters."""
    layout, key = whitening.layout, rows.design.key(cluster)
    grouping = Grouping(["group_id", key], {f"score_{name}": f"score * {name}" for name in whitening.names}, "counted")
    ordered = query("sums", "cluster_scores", cluster=key, sums=", ".join(grouping.terms))
    size = layout.coding.size
    meat, clusters = np.zeros((layout.n_groups, size, size)), np.zeros(layout.n_groups)
    for batches in engine.query_sums(rows, grouping, ordered):
        for batch, number in _whole_clusters(batches, max(64, 4_000_000 // (size * len(whitening.names)))):
            starts = np.flatnonzero(np.diff(number, prepend=-1))
            scores = np.add.reduceat(whitening.expand(batch["cell_id"].to_numpy(), batch[:, 3:].to_numpy()), starts)
            group = batch["group_id"].to_numpy()[starts].astype(np.intp)
            add_by(clusters, group, np.ones(len(group)))
            if group[0] == group[-1]:
                meat[group[0]] += scores.T @ scores
                continue
            for part in blocks(len(group), size**2):
                add_by(meat, group[part], scores[part, :, None] * scores[part, None, :])
    return meat, clusters


def _whole_clusters(batches: Iterable[pl.DataFrame], rows: int) -> Iterator[tuple[pl.DataFrame, Floats]]:
    """The batches, cut so that no cluster spans two, and each row's cluster number."""
    held = None
    for batch in (part for whole in batches for part in whole.iter_slices(rows)):
        batch = batch if held is None else pl.concat([held, batch])
        number = batch.select(pl.struct("group_id", "cluster_key").rle_id()).to_series().to_numpy().astype(float)
        last = int(np.searchsorted(number, number[-1]))
        held = batch[last:]
        if last:
            yield batch[:last], number[:last]
    if held is not None:
        yield held, np.zeros(held.height)
