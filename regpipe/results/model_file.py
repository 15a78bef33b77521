"""model.json: what scoring needs, as plain data. The arrays of a large model go in model.parquet beside it."""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import polars as pl
from pydantic import ConfigDict, Field

from regpipe.design.coding import Levels, code
from regpipe.design.design import bind
from regpipe.design.model import Model
from regpipe.design.schema import Column, Kind
from regpipe.errors import InputError
from regpipe.formula.parser import parse
from regpipe.limits import Resources
from regpipe.options import validate
from regpipe.results.folder import finish_switch, refuse_newer

MODEL_FILE, ARRAYS_FILE = "model.json", "model.parquet"
FORMAT_VERSION = 1
_MOST_INLINE = 20_000
_THRESHOLDS = ("outlier_threshold", "leverage_threshold", "influence_threshold")
_SCALARS = ("total_weight", "sigma", "inference_df")


@dataclass(frozen=True)
class _Document:
    __pydantic_config__ = ConfigDict(extra="forbid")

    format_version: Literal[1]
    formula: str
    by: list[str]
    weights: str | None
    cluster: str | None
    level: Annotated[float, Field(gt=0, lt=1)]
    columns: dict[str, Kind]  # Of the source, in order.
    levels: list[list[Any]]  # By factor.
    terms: list[str]
    groups: dict[str, list[Any]] | None  # A table with one row per group. None if it is in ARRAYS_FILE.
    arrays_checksum: int | None


def _checksum(document: dict[str, Any]) -> int:
    """Of the values, so that reformatting the file does no harm."""
    return zlib.crc32(json.dumps(document, sort_keys=True).encode())


def _file_checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _arrays(model: Model) -> dict[str, Any]:
    upper = np.triu_indices(model.coding.size)
    return {
        **{f"key{index}": keys for index, keys in enumerate(model.coding.groups)},
        "n_obs": model.n_obs,
        **{name: getattr(model, name) for name in _SCALARS},
        **model.thresholds,
        **{f"seen{index}": levels.seen for index, levels in enumerate(model.coding.levels)},
        "shift": model.shift,
        "estimate": model.estimate,
        "independent": model.independent,
        "transform": model.transform[:, *upper],
        **({} if model.robust_root is None else {"robust_root": model.robust_root.mT[:, *upper]}),
    }


def save_model(model: Model, folder: Path) -> None:
    design, arrays = model.design, _arrays(model)
    groups = pl.DataFrame([pl.Series(name, values, nan_to_null=True) for name, values in arrays.items()])
    is_large = model.transform.size + 10 * groups.height > _MOST_INLINE
    if is_large:
        with (folder / ARRAYS_FILE).open("wb") as file:
            groups.write_parquet(file, compression="uncompressed", statistics=False)
    document = _Document(
        FORMAT_VERSION,  # type: ignore[arg-type]
        design.formula,
        list(design.by),
        design.weights,
        design.cluster,
        model.level,
        {name: column.kind for name, column in design.columns.items()},
        [levels.values.to_list() for levels in model.coding.levels],
        model.coding.labels,
        None if is_large else groups.to_dict(as_series=False),
        _file_checksum(folder / ARRAYS_FILE) if is_large else None,
    )
    values = vars(document) | {"columns": list(document.columns.items())}
    lines = (
        f"  {json.dumps(key)}: {json.dumps(value, ensure_ascii=False)}"
        for key, value in (values | {"checksum": _checksum(values)}).items()
    )
    (folder / MODEL_FILE).write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


def model_path(location: str | Path) -> Path:
    path = Path(location).expanduser()
    path = path / MODEL_FILE if path.is_dir() else path
    finish_switch(path.parent)
    if not path.is_file():
        raise InputError(f"There is no model at {str(location)!r}. Name the folder of a fit, or its {MODEL_FILE}.")
    return path


def load_model(location: str | Path, resources: Resources) -> Model:
    path = model_path(location)
    try:
        values = json.loads(path.read_text("utf-8-sig"))
        refuse_newer(path, values["format_version"], FORMAT_VERSION)
        if values.pop("checksum") != _checksum(values):
            raise ValueError("its checksum does not match its contents")
        return _model(_document(values), path, resources)
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        RecursionError,
        pl.exceptions.PolarsError,
    ) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is damaged, or is not a regpipe model: {reason}. Restore it, or fit again.") from None


def _document(values: dict[str, Any]) -> _Document:
    try:
        return validate(_Document, values | {"columns": dict(values["columns"])})
    except InputError as error:
        raise ValueError(str(error)[:300]) from None


def _groups(document: _Document, path: Path) -> pl.DataFrame:
    if document.groups is not None:
        return pl.DataFrame(document.groups, strict=False)
    beside = path.with_name(ARRAYS_FILE)
    if not beside.is_file() or _file_checksum(beside) != document.arrays_checksum:
        raise ValueError(f"the {ARRAYS_FILE} that belongs beside it is missing, or is another one")
    return pl.read_parquet(beside, glob=False)


def _model(document: _Document, path: Path, resources: Resources) -> Model:
    schema = [Column(name, kind, position) for position, (name, kind) in enumerate(document.columns.items())]
    design = bind(parse(document.formula), schema, document.by, document.weights, document.cluster)
    table = _groups(document, path)

    def array(name: str, dtype: type, width: int | None = None) -> Any:
        values = table[name] if width is None else table[name].explode()
        result: Any = values.cast(pl.Float64).to_numpy().astype(dtype, copy=False)
        if width is not None and not np.isfinite(result).all():
            raise ValueError(f"{name} has values that are not numbers")
        return result if width is None else result.reshape(table.height, width)

    def triangle(name: str) -> Any:
        result = np.zeros((table.height, size, size))
        result[:, *np.triu_indices(size)] = array(name, float, size * (size + 1) // 2)
        return result

    keys = [table[f"key{index}"].cast(design.columns[name].key_type) for index, name in enumerate(design.by)]
    levels = [
        Levels(
            pl.Series(values, dtype=design.columns[factor.name].key_type),
            array(f"seen{index}", bool, len(values)),
        )
        for index, (factor, values) in enumerate(zip(design.factors, document.levels, strict=True))
    ]
    coding = code(design, pl.DataFrame(keys), levels, resources)
    if coding.labels != document.terms or coding.n_groups != table.height:
        raise ValueError("its terms are not those of its formula")
    size = coding.size
    return Model(
        coding=coding,
        level=document.level,
        n_obs=array("n_obs", np.intp),
        thresholds={name: array(name, float) for name in _THRESHOLDS},
        shift=array("shift", float, size + 1),
        estimate=array("estimate", float, size),
        independent=array("independent", bool, size),
        transform=triangle("transform"),
        robust_root=triangle("robust_root").mT if "robust_root" in table else None,
        **{name: array(name, float) for name in _SCALARS},
    )
