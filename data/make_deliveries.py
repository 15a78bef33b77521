"""Writes deliveries.csv: three months of invented parcel deliveries. In December they get slower."""

from pathlib import Path

import numpy as np
import polars as pl

random = np.random.default_rng(2026)
ROWS = 2400
month = np.repeat(["2026-10", "2026-11", "2026-12"], ROWS // 3)
depot = random.choice(["east", "north", "west"], ROWS)
km, stops = random.uniform(2, 60, ROWS).round(1), random.integers(1, 13, ROWS)
minutes_per_km = np.where(month == "2026-12", 1.9, 1.4)
minutes = 12 + minutes_per_km * km + 3 * stops + 6 * (depot == "north") + random.normal(0, 7, ROWS)
columns = {"id": np.arange(1, ROWS + 1), "month": month, "depot": depot, "km": km, "stops": stops}
pl.DataFrame({**columns, "minutes": minutes.round(1)}).write_csv(Path(__file__).with_name("deliveries.csv"))
