"""Every option, defined once for the command line, the Python API and pipeline steps."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, MISSING, dataclass, field, fields
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, cast, get_args

from pydantic import BeforeValidator, ByteSize, ConfigDict, Field, TypeAdapter, ValidationError

from regpipe.errors import InputError
from regpipe.limits import SMALLEST_MEMORY_LIMIT
from regpipe.names import suggestion

T = TypeVar("T")

Statistic = Literal[
    "se_fit", "loo_residual", "covratio", "outlier_p_value", "mahalanobis", "dfbetas", "partial_leverage"
]
STATISTICS: tuple[str, ...] = get_args(Statistic)
EngineName = Literal["duckdb", "postgres", "spark"]


def _as_list(value: object) -> object:
    if value is None or isinstance(value, str):
        return () if value is None else (value,)
    return tuple(value) if isinstance(value, Iterable) else value


def _statistics(value: Any) -> tuple[str, ...]:
    value = _as_list(value)
    if not isinstance(value, Sequence):
        raise ValueError("give a name or a list of names")
    names = [part.strip() for item in value for part in str(item).split(",")]
    for name in names:
        if name not in (*STATISTICS, "all"):
            raise ValueError(f"there is no statistic {name!r}. {suggestion(name, (*STATISTICS, 'all'))}")
    return tuple(name for name in STATISTICS if name in names or "all" in names)


def _memory(value: object) -> object:
    if value is None:
        return None
    try:
        size = int(TypeAdapter(ByteSize).validate_python(value))
    except ValidationError:
        raise ValueError("give a size such as 800MB or 2GB") from None
    if size < SMALLEST_MEMORY_LIMIT:
        raise ValueError(f"the least that regpipe can run in is {SMALLEST_MEMORY_LIMIT // 10**6}MB")
    return size


def _tab(value: object) -> object:
    return "\t" if value in ("tab", "\\t") else value


Names = Annotated[Sequence[str], BeforeValidator(_as_list)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=0)]
Character = Annotated[str, BeforeValidator(_tab), Field(pattern=r"^[\t -~]$")]


def _about(text: str, metavar: str | None = None, order: int = 0) -> dict[str, Any]:
    return {"help": text, "metavar": metavar, "order": order}


_MODEL, _FLAGS, _AUDIT, _ROWS, _FILES, _WHERE = range(1, 7)  # The order of the topics in --help.
_OUT = _about("Folder for the results.", "DIR")


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    """How to read a source, and with what."""

    __pydantic_config__ = ConfigDict(extra="forbid")

    table: str | None = field(default=None, metadata=_about("Table of a database source.", "NAME", _ROWS))
    query: str | None = field(default=None, metadata=_about("Query on a database source.", "SQL", _ROWS))
    where: str | None = field(default=None, metadata=_about("Use only these rows.", "SQL", _ROWS))
    sheet: str | None = field(default=None, metadata=_about("Sheet of a workbook.", "NAME", _FILES))
    delimiter: Character | None = field(
        default=None,
        metadata=_about("Field separator, or 'tab'. Default: found from the file.", "CHAR", _FILES),
    )
    decimal: Literal[".", ","] | None = field(default=None, metadata=_about("Decimal mark.", None, _FILES))
    thousands: Literal[",", ".", " ", "'"] | None = field(
        default=None, metadata=_about("Thousands separator.", "CHAR", _FILES)
    )
    date_format: str | None = field(
        default=None, metadata=_about("Form of dates that are not ISO, such as %d/%m/%Y.", "FORMAT", _FILES)
    )
    encoding: str = field(default="utf-8", metadata=_about("Text encoding.", "NAME", _FILES))
    skip_rows: Count | None = field(default=None, metadata=_about("Rows above the header.", "N", _FILES))
    skip_after_header: Count = field(
        default=0, metadata=_about("Rows under the header to leave out, such as units.", "N", _FILES)
    )
    skip_footer: Count | None = field(
        default=None, metadata=_about("Rows at the end to leave out, such as totals.", "N", _FILES)
    )
    engine: EngineName | None = field(
        default=None, metadata=_about("Where the passes run. Default: follows the source.", None, _WHERE)
    )
    spark_url: str | None = field(
        default=None, metadata=_about("local[2], spark://HOST:PORT or sc://HOST:PORT.", "URL", _WHERE)
    )
    threads: Annotated[int, Field(ge=1)] | None = field(
        default=None, metadata=_about("Most threads to use. Default: the cores allowed.", "N", _WHERE)
    )
    memory_limit: Annotated[int | str | None, BeforeValidator(_memory)] = field(
        default=None, metadata=_about("Most memory to use, such as 2GB.", "SIZE", _WHERE)
    )


@dataclass(frozen=True, kw_only=True)
class RunOptions(SourceOptions):
    """What `fit` and `score` share."""

    keep: Names | None = field(
        default=None, metadata=_about("Input columns to carry into the row table. Default: all.", "COL")
    )
    out_table: str | None = field(
        default=None, metadata=_about("Write the rows to this table of the warehouse.", "NAME", _WHERE)
    )


@dataclass(frozen=True)
class ScoreOptions(RunOptions):
    """Predict new rows from a fitted model, and check them where they have a response."""

    model: Any = field(metadata=_about("A result folder, or its model.json.", "MODEL"))
    source: Any = field(metadata=_about("The rows to score.", "SOURCE"))
    out: str | Path | None = field(default=None, metadata=_OUT)


@dataclass(frozen=True)
class FitOptions(RunOptions):
    """Fit a linear model, and give every row its leverage, residuals, intervals and flags."""

    source: Any = field(metadata=_about("A file, folder, glob, URL, or - for standard input.", "SOURCE"))
    formula: str = field(metadata=_about('In R\'s notation: "log(y) ~ x + region".', "FORMULA"))
    out: str | Path | None = field(default=None, metadata=_OUT)
    _: KW_ONLY
    by: Names = field(default=(), metadata=_about("Fit one model per group.", "COL", _MODEL))
    weights: str | None = field(default=None, metadata=_about("Precision weights.", "COL", _MODEL))
    level: Annotated[float, Field(gt=0, lt=1)] = field(
        default=0.95, metadata=_about("Coverage of every interval.", "SHARE", _MODEL)
    )
    se: Literal["classical", "hc0", "hc1", "hc2", "hc3"] = field(
        default="classical", metadata=_about("Covariance behind tests and ci_*.", None, _MODEL)
    )
    cluster: str | None = field(default=None, metadata=_about("Cluster the standard errors.", "COL", _MODEL))
    stats: Annotated[Sequence[str], BeforeValidator(_statistics)] = field(
        default=(), metadata=_about(f"Extra row statistics: {', '.join(STATISTICS)} or all.", "NAME")
    )
    no_rows: bool = field(default=False, metadata=_about("Write no row table."))
    flags: Literal["scaled", "textbook"] = field(
        default="scaled", metadata=_about("Rules for the cut-offs.", None, _FLAGS)
    )
    outlier_threshold: Positive | None = field(
        default=None, metadata=_about("Cut-off for |student_residual|.", "X", _FLAGS)
    )
    leverage_threshold: Positive | None = field(default=None, metadata=_about("Cut-off for leverage.", "X", _FLAGS))
    influence_threshold: Positive | None = field(default=None, metadata=_about("Cut-off for |dffits|.", "X", _FLAGS))
    audit: bool = field(
        default=False,
        metadata=_about("Add terms, assumptions, calibration, review and report.html.", None, _AUDIT),
    )
    review_rows: Annotated[int, Field(ge=1, le=100_000)] = field(
        default=100, metadata=_about("Length of the review list.", "N", _AUDIT)
    )
    segment: Names = field(default=(), metadata=_about("Measure the effect of deleting each segment.", "COL", _AUDIT))
    order_by: Names = field(default=(), metadata=_about("Row order for the test of serial correlation.", "COL", _AUDIT))

    def __post_init__(self) -> None:
        if self.cluster and self.se not in ("classical", "hc1"):
            raise InputError(f"Clustered errors are HC1, so --cluster cannot go with --se {self.se}.")
        if self.stats and self.no_rows and not self.audit:
            raise InputError("--stats adds columns to the row table, which --no-rows leaves out.")
        if self.order_by and not self.audit:
            raise InputError("--order-by serves the audit's test of serial correlation. Add --audit.")


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def validate(kind: Callable[..., T], values: Mapping[str, object]) -> T:
    """Build the dataclass `kind` from users' values, or say what is wrong with each."""
    try:
        result: T = _adapter(cast(Any, kind)).validate_python(values)
    except ValidationError as error:
        known = [item.name for item in fields(cast(Any, kind))]
        faults = {str(fault["loc"][0]): fault for fault in reversed(error.errors())}
        raise InputError("\n".join(_describe(*item, known) for item in reversed(faults.items()))) from None
    return result


def _describe(name: str, fault: Mapping[str, Any], known: Sequence[str]) -> str:
    if fault["type"] == "unexpected_keyword_argument":
        return f"There is no option {name!r}. {suggestion(name, known)}"
    if fault["type"] == "missing":
        return f"{name!r} is required."
    reason = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should").rstrip(".")
    return f"{fault['input']!r} will not do for {name}: {reason}" + ("" if reason.endswith("?") else ".")


def arguments(kind: Any) -> list[str]:
    """The options that have no default, and so are a command's arguments."""
    return [item.name for item in fields(kind) if item.default is MISSING]
