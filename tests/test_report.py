"""report.html."""

import shutil

import numpy as np
import polars as pl
import pytest

import regpipe
from tests.support import simulated

NAME = "<img src=x onerror=document.title=1>$\\x{{ 7*7 }}$"
LEVEL = "</td><script>document.title=2</script>"


@pytest.fixture(scope="module")
def hostile():
    data = simulated(0, 300).with_columns(
        pl.col("f", "g", "k").replace({"q": LEVEL, "A": LEVEL, "u": LEVEL}), pl.col("a") ** 3
    )
    formula = f"y ~ `{NAME}` + f".replace("\\", "\\\\")
    return regpipe.fit(data.rename({"a": NAME}), formula, by="g", audit=True, segment="k").path / "report.html"


def test_findings_come_first_and_text_is_escaped(hostile):
    page = hostile.read_text()
    assert (
        page.index("Findings")
        < page.index("Rows to review")
        < page.index("Segments")
        < page.index("Residuals against fitted")
    )
    assert "<script" not in page and "<img src=x" not in page and "&lt;script&gt;" in page


@pytest.mark.parametrize("groups", [1, 1000])
def test_the_report_stays_small(groups):
    n, random = 500_000, np.random.default_rng(0)
    data = pl.DataFrame(random.uniform(size=(n, 8))).with_columns(
        y=random.standard_t(3, n), g=np.arange(n) % groups, note=pl.lit("long " * 20)
    )
    result = regpipe.fit(data, "y ~ . - note", by="g", audit=True, no_rows=True)
    assert (result.path / "report.html").stat().st_size < 2_000_000


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ 0 + f", "twice ~ a"])
def test_degenerate_models_get_a_report(formula):
    result = regpipe.fit(simulated(0, 6).with_columns(twice=2 * pl.col("a")), formula, audit=True)
    assert "Normal Q-Q" in (result.path / "report.html").read_text()


@pytest.mark.browser
def test_in_a_browser(hostile):
    from playwright.sync_api import sync_playwright

    assert shutil.which("chromium"), "Chromium is not installed"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        messages, requests = [], []
        page.on("console", messages.append)
        page.on("pageerror", messages.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(hostile.as_uri())
        assert not messages
        assert [url for url in requests if not url.startswith("data:")] == [hostile.as_uri()]
        assert (
            NAME in page.inner_text("body") and LEVEL in page.inner_text("body") and page.title().startswith("Audit of")
        )
        assert page.evaluate("[...document.images].filter(image => image.naturalWidth > 0).length") == 14
