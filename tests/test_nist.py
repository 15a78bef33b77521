"""NIST's certified regression problems, which are not part of this repository."""

import json
import math
import os
from decimal import Decimal
from pathlib import Path

import pytest

from tests.support import ROOT

FOLDER = Path(os.environ.get("NIST_FOLDER", ROOT.parent / "shared" / "reference" / "nist"))

# Correct digits in the worst coefficient from R 4.2's lm, less half a digit. R's rounding is lucky on
# Wampler2, where exact arithmetic on the same doubles gives 13.2, and it gets no digit of Filip.
DIGITS = {
    "norris": 12.0,
    "pontius": 12.2,
    "noint1": 14.2,
    "noint2": 14.5,
    "filip": 7.0,
    "longley": 12.5,
    "wampler1": 9.3,
    "wampler2": 12.7,
    "wampler3": 8.8,
    "wampler4": 7.0,
    "wampler5": 5.0,
}

pytestmark = pytest.mark.skipif(
    not FOLDER.exists() and os.environ.get("CI") != "true", reason=f"NIST's files are not in {FOLDER}"
)


def digits(values, certified):
    errors = (
        abs(Decimal(value) - Decimal(text)) / (abs(Decimal(text)) or 1)
        for value, text in zip(values, certified, strict=True)
    )
    return -math.log10(max(*errors, Decimal("1e-15")))


@pytest.mark.parametrize("name", DIGITS)
def test_certified_values(engine, name):
    certified = json.loads((FOLDER / "certified.json").read_text())[name]
    run = engine.fit(FOLDER / f"{name}.csv", certified["formula"])
    achieved = digits(run.coefficients["estimate"], certified["estimate"])
    print(f"{name}: {achieved:.1f} digits in {1 + run.run['refining_passes']} passes")
    assert achieved >= DIGITS[name]
    assert digits(run.coefficients["std_error"], certified["std_error"]) >= (7 if name == "filip" else 12)
    assert digits(run.models["r_squared"], [certified["r_squared"]]) >= (9 if name == "filip" else 12)
