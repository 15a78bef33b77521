"""What a user could run instead of regpipe. Each writes the same columns, with the same codec.

    python peers.py PEER SOURCE OUT SPEC

SPEC is JSON: `numbers` (SQL expressions), and optionally `factors`, `by`, `weights`, `keep`, `qr` and `se`.
"""

import json
import sys

import numpy as np


def statistics(y, fitted, leverage, w, rank):
    """regpipe's default columns, in closed form."""
    from scipy.special import stdtrit

    n, residual = len(y), y - fitted
    df = n - rank
    scaled = residual if w is None else residual * np.sqrt(w)
    sigma = np.sqrt(scaled @ scaled / df)
    rest = 1 - leverage
    odds, standard = leverage / rest, scaled / (sigma * np.sqrt(rest))
    student = standard * np.sqrt((df - 1) / (df - standard**2))
    dffits, unit = student * np.sqrt(odds), stdtrit(df, 0.975) * sigma / (1 if w is None else np.sqrt(w))
    mean_margin, new_margin = unit * np.sqrt(leverage), unit * np.sqrt(1 + leverage)
    return {
        "fitted": fitted,
        "residual": residual,
        "leverage": leverage,
        "std_residual": standard,
        "student_residual": student,
        "cooks_distance": standard**2 * odds / rank,
        "dffits": dffits,
        "ci_low": fitted - mean_margin,
        "ci_high": fitted + mean_margin,
        "pi_low": fitted - new_margin,
        "pi_high": fitted + new_margin,
        "is_outlier": np.abs(student) > -stdtrit(df - 1, 0.025 / n),
        "is_high_leverage": leverage > min(max(2, np.log(n)) * rank / n, (1 + rank / n) / 2),
        "is_influential": np.abs(dffits) > max(0.5, 3 * np.sqrt(rank / df)),
    }


def by_numpy(x, y, w, qr=False):
    a, b = (x, y) if w is None else (x * np.sqrt(w)[:, None], y * np.sqrt(w))
    if qr:  # The normal equations would be wrong for this data.
        u, values, _ = np.linalg.svd(a, full_matrices=False)
        u = u[:, values > 1e-12 * values[0]]
        return statistics(y, u @ (u.T @ b), np.einsum("ij,ij->i", u, u), w, u.shape[1])
    inverse = np.linalg.inv(a.T @ a)
    return statistics(y, x @ (inverse @ (a.T @ b)), np.einsum("ij,ij->i", a @ inverse, a), w, x.shape[1])


def by_statsmodels(x, y, w):
    """The closed forms stand in for its refit per row, which would take days."""
    from statsmodels.regression.linear_model import OLS

    result = OLS(y, x).fit()
    return statistics(y, result.fittedvalues, result.get_influence().hat_matrix_diag, w, x.shape[1])


def per_group(diagnose, x, y, w, group):
    if group is None:
        return diagnose(x, y, w)
    order, result = np.argsort(group, kind="stable"), {}
    for rows in np.split(order, np.flatnonzero(np.diff(group[order])) + 1):
        for name, values in diagnose(x[rows], y[rows], None if w is None else w[rows]).items():
            if name not in result:
                result[name] = np.empty(len(y), values.dtype)
            result[name][rows] = values
    return result


def script_on_frame(frame, spec):
    import polars as pl

    frame = frame.with_row_index("row_number", 1)
    used = frame.drop_nulls() if frame.null_count().sum_horizontal().item() else frame
    numbers = used.select(pl.sql_expr(sql).cast(pl.Float64).alias(f"n{i}") for i, sql in enumerate(spec["numbers"]))
    dummies = [used[name].to_dummies(drop_first=True).to_numpy() for name in spec.get("factors", [])]
    x = np.column_stack([np.ones(used.height), numbers.to_numpy(), *dummies])
    w, group = (used[spec[key]].to_numpy() if key in spec else None for key in ("weights", "by"))
    found = per_group(lambda *data: by_numpy(*data, spec.get("qr")), x, used["y"].to_numpy(), w, group)
    result = pl.DataFrame({"status": pl.repeat("ok", used.height, eager=True), **found})
    kept = frame.select("row_number", *spec.get("keep", ["id"]))
    if used is frame:
        return kept.hstack(result)
    result = kept.join(result.with_columns(used["row_number"]), "row_number", "left", maintain_order="left")
    return result.with_columns(pl.col("status").fill_null("missing"))


def script(source, out, spec):
    import polars as pl

    frame = pl.read_csv(source) if source.endswith(".csv") else pl.read_parquet(source)
    script_on_frame(frame, spec).write_parquet(out, compression="snappy")


def script_by_frames(source, out, spec):
    """The shorter way to write the script for groups: split the frame, and run the ungrouped script on each part."""
    import polars as pl

    ungrouped = {key: value for key, value in spec.items() if key != "by"}
    parts = [script_on_frame(part, ungrouped) for part in pl.read_parquet(source).partition_by(spec["by"])]
    result = pl.concat(parts).sort("id").drop("row_number").with_row_index("row_number", 1)
    result.write_parquet(out, compression="snappy")


def statsmodels_on_frame(frame, spec):
    import pandas as pd
    import statsmodels.api as sm

    x = sm.add_constant(frame[spec["numbers"]].to_numpy(), has_constant="add")
    group = frame[spec["by"]].to_numpy() if "by" in spec else None
    found = per_group(by_statsmodels, x, frame["y"].to_numpy(), None, group)
    return pd.DataFrame({"row_number": np.arange(1, len(frame) + 1), "id": frame["id"], "status": "ok", **found})


def statsmodels(source, out, spec):
    import pandas as pd

    frame = pd.read_csv(source) if source.endswith(".csv") else pd.read_parquet(source)
    statsmodels_on_frame(frame, spec).to_parquet(out, compression="snappy", index=False)


def statsmodels_via_postgres(url, table, spec):
    """Pull the rows and copy the diagnostics back, both by COPY, which is the quickest way."""
    import io

    import pandas as pd
    import psycopg

    with psycopg.connect(url) as connection, connection.cursor() as cursor:
        with cursor.copy(f"COPY {spec['table']} TO STDOUT (FORMAT csv, HEADER)") as copy:
            frame = pd.read_csv(io.BytesIO(b"".join(copy)))
        result = statsmodels_on_frame(frame, spec).drop(columns="row_number")
        types = {"i": "bigint", "f": "float8", "b": "boolean"}
        columns = ", ".join(f"{name} {types.get(dtype.kind, 'text')}" for name, dtype in result.dtypes.items())
        cursor.execute(f"DROP TABLE IF EXISTS {table}; CREATE TABLE {table} ({columns})")
        with cursor.copy(f"COPY {table} FROM STDIN (FORMAT csv)") as copy:
            copy.write(result.to_csv(header=False, index=False))


def polars_ds(source, out, spec):
    """Fitted values and residuals only: it has no leverage."""
    import polars as pl
    import polars_ds as pds

    fit = pds.lin_reg(*spec["numbers"], target="y", add_bias=True, return_pred=True).over(spec["by"])
    result = pl.read_parquet(source).select("id", fit.alias("fit")).unnest("fit")
    result.rename({"pred": "fitted", "resid": "residual"}).write_parquet(out, compression="snappy")


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2], sys.argv[3], json.loads(sys.argv[4]))
