"""The benchmarks of the embedded engine."""

import json
import sys
from dataclasses import replace

import polars as pl

import regpipe as api
from benchmarks import peers
from benchmarks.measure import assert_agree, call, peer, print_table, process, regpipe, scratch, side_by_side
from benchmarks.workloads import MAIN, MILLION, SHAPES, Workload

_PEERS = {
    "tall": ["script", "statsmodels"],
    "wide": ["script", "statsmodels"],
    "groups": ["script", "statsmodels", "polars_ds", "script_by_frames"],
    "factor": ["script"],
    "small": ["script", "statsmodels"],
}


def fit(workload, source, out, *options):
    return process(regpipe("fit", source, workload.formula, "--out", out, *workload.arguments, *options), out)


def _race(workload, names, **rounds):
    with scratch() as folder:
        source, outputs = workload.write(folder), {name: folder / f"{name}.parquet" for name in names}
        others = {name: process(peer(name, source, out, workload.spec), out) for name, out in outputs.items()}
        timings = side_by_side({"regpipe": fit(workload, source, folder / "out"), **others}, **rounds)
        for out in outputs.values():
            assert_agree(api.load(folder / "out").diagnostics, pl.scan_parquet(out))
    return timings


def _row(title, timings, names):
    ours = timings["regpipe"]
    return [title, ours, *(timings[name].against(ours) if name in timings else "" for name in names)]


def _size(workload):
    rows = f"{workload.rows // MILLION}M" if workload.rows >= MILLION else f"{workload.rows:,}"
    return f"{rows} × {workload.predictors}"


def main(only=""):
    names = _PEERS["groups"]
    rows = (
        _row(f"{name}: {_size(each)}", _race(each, _PEERS[name]), names) for name, each in MAIN.items() if only in name
    )
    print_table(["Workload", "regpipe", "Script", "statsmodels", "polars-ds", "Script, a frame per group"], rows)


def shapes(only=""):
    rows = (
        _row(f"{name}: {_size(each)}", _race(each, ["script"], repeats=1, warm_up=0), ["script"])
        for name, each in SHAPES.items()
        if only in name
    )
    print_table(["Input", "regpipe", "Script"], rows)


def scale(only=""):
    def rows():
        for name in (name for name in ("tall", "wide", "groups", "factor") if only in name):
            small, large = MAIN[name], replace(MAIN[name], rows=10 * MAIN[name].rows)
            with scratch() as one, scratch() as other:
                sized = {
                    "small": fit(small, small.write(one), one / "out"),
                    "large": fit(large, large.write(other), other / "out"),
                }
                timings = side_by_side(sized, repeats=1, warm_up=0)
            yield [f"{name}: {_size(large)}", timings["small"], timings["large"].against(timings["small"])]

    print_table(["Workload", "At its usual size", "At ten times the rows"], rows())


def features(only=""):
    tall = replace(
        MAIN["tall"],
        change=lambda frame: frame.with_columns(vendor=pl.col("id").hash() % 200, unit=pl.col("id") // 10).cast(
            {"vendor": pl.Int32}
        ),
    )
    with scratch() as folder:
        source, out, model = tall.write(folder), folder / "out", folder / "model"
        options = [
            "--no-rows",
            "--se hc3",
            "--cluster vendor",
            "--cluster unit",
            "--stats all",
            "--segment vendor",
            "--audit",
            "--audit --order-by id",
        ]
        others = {
            "score": process(regpipe("score", model, source, "--out", out, *tall.arguments), out),
            "explain": process(regpipe("explain", model, "--row", 5 * MILLION)),
            **{option: fit(tall, source, out, *option.split()) for option in options},
        }
        timings = side_by_side(
            {"fit": fit(tall, source, model)} | {name: run for name, run in others.items() if only in name}
        )
    print_table(
        ["On tall", "Time, and its ratio to a plain fit"],
        ([f"`{name}`", each.against(timings["fit"])] for name, each in timings.items()),
    )
    if only not in "csv":
        return
    half = replace(MAIN["tall"], rows=5 * MILLION)
    with scratch() as folder:
        text = replace(half, suffix=".csv").write(folder)
        timings = side_by_side(
            {
                "csv": fit(half, text, folder / "out"),
                "parquet": fit(half, half.write(folder), folder / "out"),
                "read": process([sys.executable, "-c", f"import polars; polars.read_csv({str(text)!r})"]),
            }
        )
    ratio = timings["csv"].seconds / (timings["parquet"].seconds + timings["read"].seconds)
    print_table(
        ["Fit on a CSV, 5M × 10", "Fit on Parquet", "One Polars read of the CSV", "First over the other two"],
        [[*timings.values(), f"{ratio:.2f}"]],
    )


def interfaces():
    def rows():
        for title, workload, times in (
            ("A frame of 5M × 10", Workload(5 * MILLION, 10), 1),
            ("1,000 frames of 100 × 3", MAIN["small"], 1000),
        ):
            frame = workload.block(0, workload.rows)
            ours = call(
                lambda w=workload, f=frame, n=times: [
                    api.fit(f, w.formula, keep="id").diagnostics.collect() for _ in range(n)
                ]
            )
            theirs = call(lambda w=workload, f=frame, n=times: [peers.script_on_frame(f, w.spec) for _ in range(n)])
            yield _row(f"Python: {title}", side_by_side({"regpipe": ours, "script": theirs}, repeats=1), ["script"])
        with scratch() as folder:
            tall = MAIN["tall"]
            source, out = tall.write(folder), folder / "script.parquet"
            step = {
                "name": "tall",
                "command": "fit",
                "source": source.name,
                "formula": tall.formula,
                "keep": "id",
                "out": "out",
            }
            check = "[[steps.checks]]\nname = 'few outliers'\nsql = 'FROM diagnostics WHERE is_outlier OFFSET 9'"
            (folder / "tall.toml").write_text(
                "\n".join(["[[steps]]", *(f"{key} = {json.dumps(value)}" for key, value in step.items()), check])
            )
            contenders = {
                "regpipe": process(regpipe("run", folder / "tall.toml"), folder / "out"),
                "script": process(peer("script", source, out, tall.spec), out),
            }
            yield _row("Pipeline: tall, with a check", side_by_side(contenders), ["script"])

    print_table(["Interface", "regpipe", "Script"], rows())
