"""The benchmarks of the PostgreSQL and Spark engines, on servers of their own."""

import numpy as np

import regpipe as api
from benchmarks.measure import assert_agree, call, peer, print_table, process, regpipe, scratch, side_by_side
from benchmarks.workloads import MILLION, Workload
from tests import servers
from tests.engines import PostgresHarness


def postgres():
    workload = Workload(MILLION, 10)
    with servers.postgres() as url, scratch() as folder, PostgresHarness(url, folder) as database:
        table = database.load(workload.block(0, workload.rows))
        database.execute(f"ALTER TABLE {table} DROP COLUMN test_order")
        database.execute(f"VACUUM ANALYZE {table}")
        fit = regpipe("fit", url, workload.formula, "--table", table, "--out", folder / "out", *workload.arguments)
        timings = side_by_side(
            {
                "regpipe, rows to `--out-table`": process([*fit, "--out-table", "ours"]),
                "regpipe, rows to local Parquet": process(fit),
                "pandas and statsmodels, copied back": process(
                    peer("statsmodels_via_postgres", url, "theirs", workload.spec | {"table": table})
                ),
            }
        )
        assert_agree(*(database.read(f"SELECT * FROM {name} ORDER BY id").lazy() for name in ("ours", "theirs")))
    ours = next(iter(timings.values()))
    print_table(
        ["PostgreSQL, 1M × 10", "Time, and its ratio to the first"],
        ([name, each.against(ours)] for name, each in timings.items()),
    )


def spark():
    from pyspark.ml.feature import VectorAssembler
    from pyspark.ml.regression import LinearRegression

    def row(session, predictors):
        workload, found = Workload(MILLION, predictors), {}
        with scratch() as folder:
            frame = session.read.parquet(str(workload.write(folder)))

            def ours():
                found["ours"] = api.fit(frame, workload.formula, no_rows=True).coefficients["estimate"]

            def theirs():
                assembled = VectorAssembler(inputCols=workload.numbers, outputCol="features").transform(frame)
                model = LinearRegression(labelCol="y", solver="normal").fit(assembled)
                found["theirs"] = [model.intercept, *model.coefficients]

            warm_up = 20 if predictors < 50 else 1  # Java takes about that many runs to compile Spark's planner.
            timings = side_by_side({"ours": call(ours), "theirs": call(theirs)}, warm_up=warm_up)
        np.testing.assert_allclose(found["ours"], found["theirs"], rtol=1e-7, atol=1e-9)
        return [f"1M × {predictors}", timings["ours"], timings["theirs"].against(timings["ours"])]

    with scratch() as folder, servers.local_spark(folder, "4g") as session:
        header = ["Spark `local[2]`, warm", "regpipe `--no-rows`", "`pyspark.ml`"]
        print_table(header, (row(session, predictors) for predictors in (10, 100)))
