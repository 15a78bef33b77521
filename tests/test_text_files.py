"""Files as people really save them: the clean file's result, or a message that names the cause."""

import datetime
import re
import unicodedata

import numpy as np
import polars as pl
import pytest
import xlsxwriter

import regpipe
from regpipe import InputError
from regpipe.sources import text
from tests.support import assert_same_table

random = np.random.default_rng(0)
DATA = pl.DataFrame(
    {
        "id": [f"{index:05}" for index in range(30)],
        "région": random.choice(["NA", "Zürich", "east, far"], 30),
        "day": pl.Series(19_000 + random.permutation(30) * 11).cast(pl.Date),
        "cost": [None, *random.uniform(900, 3000, 29).round(2)],
        "units": random.integers(1, 99, 30),
        "y": random.normal(size=30).round(2),
    }
)
FORMULA = "y ~ cost + units + région + day"
CLEAN = DATA.write_csv()
HEADER, BODY = CLEAN.split("\n", 1)
TOTALS = f",,,{DATA['cost'].sum():.2f},{DATA['units'].sum()},{DATA['y'].sum():.2f}\n"


def respelled(column, spell, **options):
    return DATA.with_columns(pl.Series(column, [value and spell(value) for value in DATA[column]])).write_csv(**options)


def assert_clean_result(path, **options):
    expected, found = (
        regpipe.fit(*each[:1], FORMULA, **each[1]).diagnostics.collect() for each in ((DATA, {}), (path, options))
    )
    found.columns = [name.lower() for name in found.columns]
    assert_same_table(found, expected, rtol=0, atol=0)


SAME = {
    **{f"separator {sign!r}": DATA.write_csv(separator=sign) for sign in ";\t|"},
    **{f"line end {end!r}": CLEAN.replace("\n", end) for end in ("\r\n", "\r")},
    **{
        f"marker {marker}": DATA.write_csv(null_value=marker)
        for marker in ("NA", "n/a", "NULL", "NaN", "#N/A", "-", "\\N", " ")
    },
    "byte-order mark": "\ufeff" + CLEAN,
    "no final line end": CLEAN.rstrip(),
    "all quoted": DATA.write_csv(quote_style="always"),
    "blank lines": "\n\n" + CLEAN.replace("\n", "\n\n") + "  \n",
    "bare separators": ",,,,,\n" + CLEAN + ",,,,,\n , ,,,,\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators under the header": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "spaces": DATA.write_csv(separator=";").replace(";", " ; "),
    "upper case names": HEADER.upper() + "\n" + BODY,
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "excel's notice": "sep=;\n" + DATA.write_csv(separator=";"),
    "exponents": respelled("cost", "{:+.5E}".format),
    "unicode minus": respelled("y", lambda value: str(value).replace("-", "−")),
}


@pytest.mark.parametrize("form", SAME)
def test_the_same_result_as_the_clean_file(tmp_path, form):
    (tmp_path / "data.csv").write_bytes(SAME[form].encode())
    assert_clean_result(tmp_path / "data.csv")


SETTLED = {
    "decimal commas": (DATA.write_csv(separator=";", decimal_comma=True), "--decimal ,", {"decimal": ","}),
    "thousands": (respelled("cost", "{:,.2f}".format), "--thousands", {"thousands": ","}),
    "spaces in thousands": (
        respelled("cost", lambda value: f"{value:,}".replace(",", "\u00a0")),
        "--thousands",
        {"thousands": " "},
    ),
    "title": ("Sales report\n\n" + CLEAN, "--skip-rows 2", {"skip_rows": 2}),
    "padded title": ("Sales report,,,,,\nMade on,Monday,,,,\n" + CLEAN, "--skip-rows 2", {"skip_rows": 2}),
    "units": (f"{HEADER}\n,,,EUR,pieces,kg\n{BODY}", "--skip-after-header", {"skip_after_header": 1}),
    "totals": (CLEAN + "Total" + TOTALS, "--skip-footer 1", {"skip_footer": 1}),
    "unlabelled totals": (CLEAN + TOTALS + "\n", "--skip-footer 1", {"skip_footer": 1}),
    "totals on top": (f"{HEADER}\nTotal{TOTALS}{BODY}", "--skip-after-header 1", {"skip_after_header": 1}),
    "day first": (DATA.write_csv(date_format="%d/%m/%Y"), "--date-format", {"date_format": "%d/%m/%Y"}),
    "two-digit years": (DATA.write_csv(date_format="%m/%d/%y"), "--date-format", {"date_format": "%m/%d/%y"}),
    "other separator": (DATA.write_csv(separator=" "), "--delimiter", {"delimiter": " "}),
    **{name: (CLEAN.encode(name), "--encoding", {"encoding": name}) for name in ("cp1252", "utf-16", "utf-16-le")},
}


@pytest.mark.parametrize("form", SETTLED)
def test_a_message_names_the_option_that_settles_it(tmp_path, form):
    content, option, options = SETTLED[form]
    (path := tmp_path / "data.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InputError, match=re.escape(option)):
        regpipe.fit(path, FORMULA)
    assert_clean_result(path, **options)


def test_a_dot_that_may_separate_thousands_is_not_guessed(tmp_path):
    (path := tmp_path / "data.csv").write_text("x;y\n1.500;3\n950;4\n2.250;9\n12.000;5\n")
    with pytest.raises(InputError, match=r"'1\.500'.*--thousands"):
        regpipe.fit(path, "y ~ x")
    for options, expected in (({"thousands": "."}, 1500), ({"decimal": "."}, 1.5)):
        assert regpipe.fit(path, "y ~ x", **options).diagnostics.collect()["x"][0] == expected


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        ("", {}, "is empty"),
        ("x,y\n", {}, "no rows"),
        ("x,y\n1,2\n3,4,5\n6,7\n", {}, "Line 3"),
        ('x,y,z\n1,2,5" pipe\n3,4,a\n5,7,b\n', {}, "stray"),
        ("x,y,x\n1,2,3\n", {}, "more than one column named 'x'"),
        ("x,y\n$1.50,2\n$3.25,4\n$2.00,7\n", {}, "currency"),
        ("x,y\n01/02/24,2\n03/02/24,4\n09/02/24,4\n", {"date_format": "%d/%m/%Y"}, "--date-format"),
        ("x;y\n1,5;2\n2.5;4\n3,5;7\n4,5;7\n", {"decimal": ","}, "nearly all numbers"),
        ("x,y\n01,2\n02,4\n10,7\n", {}, r"leading zeros.*C\(x\)"),
        ("x,y\n1,2\n", {"encoding": "klingon"}, "no encoding"),
        ('{"x": 1}\n{"x": ', {}, "JSON Lines"),
    ],
)
def test_refusals(tmp_path, content, options, words):
    (tmp_path / "data.csv").write_text(content)
    with pytest.raises(InputError, match=words):
        regpipe.fit(tmp_path / "data.csv", "y ~ x", **options)


def test_no_sample_fixes_a_type(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_BATCH_CELLS", 30_000)
    late = {"x": "2.6", "id": "00123", "code": "A7", "region": "EU", "long": "1", "y": "1"}
    early = {"x": "3", "id": "123", "code": "1.50", "region": "NA", "long": "1234567890123456789012"}
    frame = pl.DataFrame([early | {"y": str(index % 7)} for index in range(25_000)] + [late])
    frame.write_csv(tmp_path / "data.csv")
    rows = regpipe.fit(tmp_path / "data.csv", "y ~ x").diagnostics.collect()
    assert rows[frame.columns].equals(frame.cast({"x": pl.Float64, "y": pl.Int64}))


def test_stray_text_is_named_however_late(tmp_path):
    pl.DataFrame({"x": [*map(str, range(200_000)), "12 km"], "y": 1.0}).write_csv(tmp_path / "data.csv")
    with pytest.raises(InputError, match="'12 km'"):
        regpipe.fit(tmp_path / "data.csv", "y ~ x")


def test_booleans_and_times(tmp_path):
    (tmp_path / "data.csv").write_text(
        "on,word,at,utc,y\nTRUE,yes,2024-01-02T03:04:05.5,2024-01-02T03:00:00Z,1\n"
        "false,no,2024-01-02 03:04,2024-01-02 03:00:00+01:00,2\n,no,2024-01-03,,4\n"
    )
    rows = regpipe.fit(tmp_path / "data.csv", "y ~ at").diagnostics.collect()
    assert rows["on", "word", "at"].row(0) == (True, "yes", datetime.datetime(2024, 1, 2, 3, 4, 5, 500_000))
    assert rows["utc"].dt.hour().to_list() == [3, 2, None]


def test_levels_that_differ_only_in_case_get_a_warning():
    data = DATA.with_columns(
        région=pl.when(pl.col("units") > 50).then(pl.col("région").str.to_uppercase()).otherwise("région")
    )
    assert "'ZÜRICH' and 'Zürich'" in regpipe.fit(data, FORMULA).run["warnings"][0]


@pytest.mark.parametrize("variant", ["Zürich.", "Ｚürich"])
def test_other_variants_of_a_level_get_a_warning(variant):
    data = pl.concat([DATA, DATA.tail(1).with_columns(région=pl.lit(variant))])
    assert variant in regpipe.fit(data, FORMULA).run["warnings"][0]


def workbook(path, sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 1, row)
    return path


ROWS = [DATA.columns, *DATA.rows()]


def test_workbooks(tmp_path):
    as_typed = [
        [" " + name for name in ROWS[0]],
        [*ROWS[1][:3], "n/a", str(ROWS[1][4]), ROWS[1][5]],
        [],
        *ROWS[2:],
    ]
    assert_clean_result(workbook(tmp_path / "1.xlsx", {"notes": [["See the next sheet"]], "data": [[], *as_typed]}))
    path = workbook(
        tmp_path / "2.xlsx",
        {
            "title": [["Sales"], [], *ROWS],
            "totals": [*ROWS, ["Total", None, None, *DATA[:, 3:].sum().row(0)]],
        },
    )
    for options, words in [
        ({}, "--sheet"),
        ({"sheet": "titel"}, "Did you mean"),
        ({"sheet": "title"}, "--skip-rows 2"),
        ({"sheet": "totals"}, "--skip-footer"),
    ]:
        with pytest.raises(InputError, match=words):
            regpipe.fit(path, FORMULA, **options)
    assert_clean_result(path, sheet="title", skip_rows=2)
    assert_clean_result(path, sheet="totals", skip_footer=1)


def test_a_workbook_keeps_tiny_numbers_beside_text(tmp_path):
    values = [1.23456789012345e-12, "NA", 3e-12, 7e-12]
    path = workbook(tmp_path / "data.xlsx", {"data": [["x", "y"], *zip(values, range(4), strict=True)]})
    assert regpipe.fit(path, "y ~ x").diagnostics.collect()["x"].to_list() == [values[0], None, *values[2:]]
