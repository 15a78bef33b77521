"""Reading a pipeline file, and finding all of its faults before any step runs."""

import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal, cast

from pydantic import ConfigDict

from regpipe.errors import InputError
from regpipe.formula.parser import parse
from regpipe.names import resolve, suggestion
from regpipe.options import FitOptions, ScoreOptions, validate
from regpipe.pipeline.variables import fill, fill_sql

_COMMANDS: dict[str, type[FitOptions] | type[ScoreOptions]] = {"fit": FitOptions, "score": ScoreOptions}
_STEP_KEYS = ("name", "command", "checks")
_SQL_KEYS = ("where", "query", "sql")
_PATH_KEYS = ("source", "model", "out")


@dataclass(frozen=True)
class Check:
    """It fails if its query returns a row."""

    __pydantic_config__ = ConfigDict(extra="forbid")

    name: str
    sql: str
    severity: Literal["error", "warn"] = "error"


@dataclass(frozen=True)
class Step:
    name: str
    options: FitOptions | ScoreOptions
    checks: Sequence[Check]


def read_pipeline(
    path: Path,
    variables: Mapping[str, str],
    only: Sequence[str] = (),
    overrides: Mapping[str, object] | None = None,
) -> list[Step]:
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    for key in document.keys() - {"steps"}:
        raise InputError(f"{path} has the unknown key {key!r}. {suggestion(key, ['steps'])}")
    entries = _tables(document.get("steps"), "steps")
    if not entries:
        raise InputError(f"{path} has no [[steps]].")
    steps, faults = list[Step](), []
    for number, entry in enumerate(entries, 1):
        try:
            steps.append(_step(entry, path.parent, {**os.environ, **variables}, overrides or {}, steps))
        except InputError as error:
            faults.append(f"{path}, step {entry.get('name', number)!r}: {error}")
    if faults:
        raise InputError("\n".join(faults))
    names = [step.name for step in steps]
    chosen = [resolve(name, names, "step") for name in only] or names
    return [step for step in steps if step.name in chosen]


def _tables(value: object, name: str) -> list[dict[str, Any]]:
    if value is not None and not (isinstance(value, list) and all(isinstance(item, dict) for item in value)):
        raise InputError(f"Write each of the {name} under [[{name}]], with double brackets.")
    return value or []


def _step(
    entry: dict[str, Any],
    folder: Path,
    values: Mapping[str, str],
    overrides: Mapping[str, object],
    earlier: Sequence[Step],
) -> Step:
    known = [*_STEP_KEYS, *(item.name for kind in _COMMANDS.values() for item in fields(kind))]
    if unknown := [key for key in entry if key not in known]:
        raise InputError(" ".join(f"There is no key {key!r}. {suggestion(key, set(known))}" for key in unknown))
    for key in ("name", "command", "out"):
        if not isinstance(entry.get(key), str):
            raise InputError(f"{key!r} is required, and must be text.")
    kind = _COMMANDS[resolve(entry["command"], _COMMANDS, "command")]
    if any(step.name == entry["name"] for step in earlier):
        raise InputError("Another step has this name.")
    is_spark = "spark_url" in entry or fill(str(entry.get("engine")), values) == "spark"
    settings = {key: _filled(key, value, values, is_spark) for key, value in entry.items() if key not in _STEP_KEYS}
    settings |= {key: _beside(folder, key, settings[key], is_spark) for key in _PATH_KEYS if key in settings}
    options = cast(FitOptions | ScoreOptions, validate(kind, settings | dict(overrides)))
    if any(Path(str(step.options.out)).resolve() == Path(str(options.out)).resolve() for step in earlier):
        raise InputError("Another step has this out, and its result would be replaced.")
    if isinstance(options, FitOptions):
        parse(options.formula)
    checks = []
    for check in _tables(entry.get("checks"), "steps.checks"):
        in_spark = is_spark and options.out_table is not None and reads_rows(str(check.get("sql")))
        checks.append(validate(Check, {key: _filled(key, value, values, in_spark) for key, value in check.items()}))
    return Step(entry["name"], options, checks)


def reads_rows(sql: str) -> bool:
    return bool(re.search(r"\b(diagnostics|predictions)\b", re.sub(r"'[^']*'|--[^\n]*", "", sql), re.IGNORECASE))


def _filled(key: str, value: Any, values: Mapping[str, str], is_spark: bool) -> Any:
    if isinstance(value, list):
        return [_filled(key, item, values, is_spark) for item in value]
    if not isinstance(value, str):
        return value
    return fill_sql(value, values, is_spark) if key in _SQL_KEYS else fill(value, values)


def _beside(folder: Path, key: str, value: object, is_spark: bool) -> str:
    """A path as the pipeline's file sees it. A URL, standard input and a catalog's table are not paths."""
    if not isinstance(value, str):
        raise InputError(f"{key!r} must be text.")
    path = folder / Path(value).expanduser()
    is_table = is_spark and key == "source" and not re.search(r"[/\\*]", value) and not path.exists()
    return value if "://" in value or value == "-" or is_table else os.path.normpath(path)
