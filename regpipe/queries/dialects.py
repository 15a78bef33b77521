"""What differs between the SQL of Polars, DuckDB, PostgreSQL and Spark."""

import math
from collections.abc import Iterable, Mapping
from typing import ClassVar

from regpipe.design.layout import Key
from regpipe.design.schema import Column
from regpipe.limits import SMALLEST_SCALE
from regpipe.names import table_name


def number(value: float) -> str:
    """A double, exactly. The exponent keeps engines from reading it as a decimal."""
    text = repr(float(value))
    text = text if "e" in text else f"{text}e0"
    return f"({text})" if text.startswith("-") else text


class Dialect:
    """DuckDB's SQL, from which the others depart."""

    name = "duckdb"
    double = "DOUBLE"
    text_type = "VARCHAR"
    fence = ""  # Ends a subquery that the planner must not merge into its parent.
    uniform = "random()"
    smallest_scale = SMALLEST_SCALE
    most_columns = 100_000
    folds_names = False
    # By kind of column: as a double, and as a key. Other kinds are cast.
    numbers: ClassVar[Mapping[str, str]] = {
        "date": "epoch({0}) / 86400",
        "timestamp": "epoch({0})",
        "instant": "epoch({0})",
    }
    keys: ClassVar[Mapping[str, str]] = {
        "date": "{0} - DATE '1970-01-01'",
        "timestamp": "epoch_us({0})",
        "instant": "epoch_us({0})",
    }
    # No operation may raise an error: one that has no finite result gives NULL, NaN or an infinity.
    operations: ClassVar[Mapping[str, str]] = {
        "+": "({0} + {1})",
        "-": "({0} - {1})",
        "*": "({0} * {1})",
        "/": "({0} / NULLIF({1}, 0))",
        "^": "POWER({0}, {1})",
        "negate": "(-{0})",
        "log": "LN({0})",
        "log10": "LOG10({0})",
        "log2": "LOG2({0})",
        "log1p": "CASE WHEN 1 + {0} = 1 THEN {0} WHEN {0} > -1 THEN LN(1 + {0}) * ({0} / ((1 + {0}) - 1)) END",
        "exp": "EXP({0})",
        "sqrt": "SQRT({0})",
        "abs": "ABS({0})",
    }

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def table(self, name: str) -> str:
        """A table as a user names it, such as sales.orders."""
        return ".".join(map(self.quote, table_name(name, self.folds_names)))

    def reference(self, column: Column) -> str:
        return self.quote(column.name)

    def string(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    def constant(self, value: float) -> str:
        """A double that keeps its type with no column beside it. NaN stands for NULL."""
        return f"CAST(NULL AS {self.double})" if math.isnan(value) else number(value)

    def literal(self, value: Key) -> str:
        if isinstance(value, str):
            return self.string(value)
        return self.constant(value) if isinstance(value, float) else f"({value})"

    def as_number(self, column: Column) -> str:
        return f"CAST({self.numbers.get(column.kind, '{0}').format(self.reference(column))} AS {self.double})"

    def as_key(self, column: Column) -> str:
        if column.key_type.is_float():
            value = self.as_number(column)  # NaN is a missing key, and adding 0 makes one key of 0 and -0.
            return f"CASE WHEN ABS({value}) < 1e308 THEN {value} + 0 END"
        value = self.keys.get(column.kind, "{0}").format(self.reference(column))
        return f"CAST({value} AS {'BIGINT' if column.key_type.is_integer() else self.text_type})"

    def as_sought_key(self, column: Column) -> str:
        """A key that is only looked up. A cast would round 0.5, in a column that has become double, to a level."""
        return self.reference(column) if column.kind == "integer" else self.as_key(column)

    def apply(self, operation: str, *operands: str) -> str:
        return self.operations[operation].format(*operands)

    def flush(self, value: str) -> str:
        """The value, in a form whose products with its like cannot raise an error by underflowing."""
        return value

    def matches(self, text: str, pattern: str) -> str:
        return f"{text} ~ {self.string(pattern)}"

    def array(self, values: Iterable[float]) -> str:
        return f"[{', '.join(map(number, values))}]"

    def element(self, array: str, index: int) -> str:
        return f"{array}[{index + 1}]"

    def whole_row(self, ours: Iterable[str]) -> str:
        """The source's row as one value. DuckDB would let one of its columns silently stand in for one of ours."""
        return f"struct_pack(*COLUMNS(lambda name: lower(name) NOT IN ({', '.join(map(self.string, ours))})))"

    def fields(self, row: str) -> str:
        return f"{row}.*"


class Polars(Dialect):
    """Runs on chunks whose columns were renamed by position, since Polars reads some names as patterns."""

    name = "polars"
    numbers: ClassVar[Mapping[str, str]] = {
        "date": "CAST({0} AS INTEGER)",
        "timestamp": "EXTRACT(epoch FROM {0})",
        "instant": "EXTRACT(epoch FROM {0})",
    }
    keys: ClassVar[Mapping[str, str]] = {
        "timestamp": "CAST({0} AS TIMESTAMP(6))",
        "instant": "CAST({0} AS TIMESTAMP(6))",
    }
    operations: ClassVar[Mapping[str, str]] = {**Dialect.operations, "log1p": "LOG1P({0})"}

    def reference(self, column: Column) -> str:
        return f"s{column.position}"

    def as_sought_key(self, column: Column) -> str:
        return self.as_key(column)


def _guarded(operation: str) -> str:
    """A product or quotient of operands between 1e-151 and 1e150, which can neither overflow nor underflow."""
    left, right = (f"(({{{index}}} + 1e-135) - 1e-135)" for index in (0, 1))
    result = f"{left} * {right}" if operation == "*" else f"{left} / NULLIF({right}, 0)"
    return f"CASE WHEN ABS({{0}}) < 1e150 AND ABS({{1}}) < 1e150 THEN {result} END"


class Postgres(Dialect):
    """PostgreSQL raises an error where other engines give an infinity, NaN or zero."""

    name = "postgres"
    double = "double precision"
    text_type = "text"
    fence = "\nOFFSET 0"
    smallest_scale = 1e-40
    most_columns = 1_600
    folds_names = True
    numbers: ClassVar[Mapping[str, str]] = {
        "boolean": "CAST({0} AS integer)",
        "decimal": "CASE WHEN ABS({0}) < 1e-300 THEN 0 WHEN ABS({0}) > 1e300 THEN 'NaN' ELSE {0} END",
        "date": "EXTRACT(epoch FROM {0}) / 86400",
        "timestamp": "EXTRACT(epoch FROM {0})",
        "instant": "EXTRACT(epoch FROM {0})",
    }
    keys: ClassVar[Mapping[str, str]] = {
        "boolean": "CAST({0} AS integer)",
        "date": "CASE WHEN isfinite({0}) THEN {0} - DATE '1970-01-01' END",
        "timestamp": "CASE WHEN isfinite({0}) THEN EXTRACT(epoch FROM {0}) * 1000000 END",
        "instant": "CASE WHEN isfinite({0}) THEN EXTRACT(epoch FROM {0}) * 1000000 END",
    }
    operations: ClassVar[Mapping[str, str]] = {
        **Dialect.operations,
        **{sign: f"CASE WHEN ABS({{0}}) < 1e307 AND ABS({{1}}) < 1e307 THEN {{0}} {sign} {{1}} END" for sign in "+-"},
        **{sign: _guarded(sign) for sign in "*/"},
        "^": "CASE WHEN {0} = 0 THEN CASE WHEN {1} >= 0 THEN POWER({0}, {1}) END"
        " WHEN NOT ABS({1}) < 1e300 OR ({0} < 0 AND {1} <> FLOOR({1})) THEN NULL"
        " WHEN (({1} + 1e-135) - 1e-135) * LN(ABS({0})) < -700 THEN 0"
        " WHEN (({1} + 1e-135) - 1e-135) * LN(ABS({0})) < 700 THEN POWER({0}, {1}) END",
        "log": "CASE WHEN {0} > 0 THEN LN({0}) END",
        "log10": "CASE WHEN {0} > 0 THEN LOG10({0}) END",
        "log2": "CASE WHEN {0} > 0 THEN LN({0}) / LN(CAST(2 AS double precision)) END",
        "exp": "CASE WHEN {0} < -700 THEN 0 WHEN {0} < 700 THEN EXP({0}) END",
        "sqrt": "CASE WHEN {0} >= 0 THEN SQRT({0}) END",
    }

    def string(self, text: str) -> str:
        return "E" + super().string(text.replace("\\", "\\\\")) if "\\" in text else super().string(text)

    def constant(self, value: float) -> str:
        return super().constant(value) if math.isnan(value) else f"{number(value)}::float8"

    def as_key(self, column: Column) -> str:
        return super().as_key(column) + ("" if column.key_type.is_numeric() else ' COLLATE "C"')

    def apply(self, operation: str, *operands: str) -> str:
        if all(len(operand) < 50 for operand in operands):
            return super().apply(operation, *operands)
        # Guards repeat their operands, so nested ones are named, or the text would grow exponentially.
        named = {f"operand{index}": operand for index, operand in enumerate(operands)}
        values = ", ".join(f"{operand} AS {name}" for name, operand in named.items())
        return f"(SELECT {super().apply(operation, *named)} FROM (SELECT {values} OFFSET 0) AS operands)"

    def flush(self, value: str) -> str:
        return f"(({value} + 1e-60) - 1e-60)"

    def array(self, values: Iterable[float]) -> str:
        return "'{" + ",".join(map(repr, values)) + "}'::float8[]"

    def whole_row(self, ours: Iterable[str]) -> str:
        return "source"

    def fields(self, row: str) -> str:
        return f"({row}).*"


_SPARK_MICROSECONDS = {
    "timestamp": "timestampdiff(MICROSECOND, TIMESTAMP_NTZ '1970-01-01 00:00:00', {0})",
    "instant": "unix_micros({0})",
}


class Spark(Dialect):
    name = "spark"
    text_type = "STRING"
    uniform = "rand(0)"
    numbers: ClassVar[Mapping[str, str]] = {
        "date": "unix_date({0})",
        **{kind: f"{template} / 1e6" for kind, template in _SPARK_MICROSECONDS.items()},
    }
    keys: ClassVar[Mapping[str, str]] = {"date": "unix_date({0})", **_SPARK_MICROSECONDS}
    operations: ClassVar[Mapping[str, str]] = {**Dialect.operations, "log1p": "LOG1P({0})"}

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def string(self, text: str) -> str:
        # Spark would replace ${name} inside a string with a setting's value.
        return "'" + text.replace("\\", "\\\\").replace("'", "\\'").replace("${", "\\u0024{") + "'"

    def matches(self, text: str, pattern: str) -> str:
        return f"{text} RLIKE {self.string(pattern)}"

    def array(self, values: Iterable[float]) -> str:
        return f"array({', '.join(map(number, values))})"

    def element(self, array: str, index: int) -> str:
        return f"{array}[{index}]"

    def whole_row(self, ours: Iterable[str]) -> str:
        return "struct(source.*)"


POLARS, DUCKDB, POSTGRES, SPARK = Polars(), Dialect(), Postgres(), Spark()
DIALECTS = {dialect.name: dialect for dialect in (DUCKDB, POSTGRES, SPARK)}
