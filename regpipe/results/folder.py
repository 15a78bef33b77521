"""Switching a folder from one whole result to the next.

A run builds its files in a staging folder. Renaming that folder commits the run, in one atomic step. Its files
are then moved into place, and any later command that finds the committed folder finishes moving them.
"""

import json
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from regpipe.errors import InputError, RegpipeError

RUN_FILE = "run.json"
HISTORY = "history"
FORMAT_VERSION = 1
_LOCK, _STAGING, _SCRATCH, _COMMITTED = (f".regpipe-{name}" for name in ("lock", "staging", "scratch", "committed"))
_REPLACED = "replaced.json"
_LONGEST_SWITCH = 30  # Seconds.


@dataclass(frozen=True)
class Staging:
    out: Path
    previous: dict[str, Any]  # The run that is being replaced, if any.

    @property
    def folder(self) -> Path:
        return self.out / _STAGING

    @property
    def scratch(self) -> Path:
        return self.out / _SCRATCH

    def protect(self, names: Iterable[str], inputs: Iterable[str] = ()) -> None:
        """Refuse to go on if writing these files would change one that is not ours, or the input."""
        ours, out = self.previous.get("files", []), self.out.resolve()
        for name in names:
            if name not in ours and os.path.lexists(self.out / name):
                raise InputError(
                    f"{self.out / name} was not written by regpipe, and would be replaced. Choose another --out."
                )
        for name in inputs:
            path = Path(name).resolve()
            if path.is_relative_to(out) and path != out and path.relative_to(out).parts[0] in ours:
                raise InputError(f"The source {name} is part of the result in {self.out}. Choose another --out.")

    def prepare(self) -> None:
        """Do all that could refuse or fail, so that only renames remain."""
        self.protect(path.name for path in self.folder.iterdir() if path.name != HISTORY)
        if os.path.lexists(self.out / HISTORY) and not (self.out / HISTORY).is_dir():
            self.protect([HISTORY])
        (self.folder / _REPLACED).write_text(json.dumps(self.previous.get("files", [])), "utf-8")

    def publish(self) -> None:
        self.folder.rename(self.out / _COMMITTED)
        _switch(self.out)


@contextmanager
def staging(out: Path) -> Iterator[Staging]:
    created = [folder for folder in (out, *out.parents) if not folder.exists()]
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock = FileLock(out / _LOCK)
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another run is writing to {out}. Wait for it, or choose another --out.") from None
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        reason = "it, or a folder above it, is a file" if not isinstance(error, PermissionError) else error.strerror
        raise InputError(f"Results cannot be written to {out}: {reason}.") from None
    try:
        _switch(out)
        _clear(out)
        for name in (_STAGING, _SCRATCH):
            (out / name).mkdir()
        yield Staging(out, _own_run(out) or {})
    finally:
        _clear(out)
        lock.release()
        if created and not (out / RUN_FILE).exists():
            with suppress(OSError):  # A first run that fails leaves no folder behind.
                (out / _LOCK).unlink(missing_ok=True)
                for folder in created:
                    folder.rmdir()


def _clear(out: Path) -> None:
    for name in (_STAGING, _SCRATCH):
        shutil.rmtree(out / name, ignore_errors=True)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _switch(out: Path) -> None:
    """Move a committed run into place. Every step may be repeated after a kill."""
    committed = out / _COMMITTED
    if not committed.exists():
        return
    if (committed / _REPLACED).exists():
        # All of the old result goes first, so that not even a plain reader of the files can get a mixture.
        for name in sorted(json.loads((committed / _REPLACED).read_text("utf-8")), key=lambda n: n != RUN_FILE):
            _remove(out / name)
        (committed / _REPLACED).unlink()
    for run in (committed / HISTORY).glob("*"):
        (out / HISTORY).mkdir(exist_ok=True)
        run.rename(out / HISTORY / run.name)
    _remove(committed / HISTORY)
    for path in sorted(committed.iterdir(), key=lambda path: path.name == RUN_FILE):
        path.rename(out / path.name)
    committed.rmdir()


def _own_run(folder: Path) -> dict[str, Any] | None:
    """The folder's run.json, unless there is none or it is another program's."""
    try:
        run = json.loads((folder / RUN_FILE).read_text("utf-8"))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        return None
    if not isinstance(run, dict) or run.get("program") != "regpipe":
        return None
    refuse_newer(folder / RUN_FILE, run.get("format_version"), FORMAT_VERSION)
    return run if _are_plain_names(run.get("files")) else None


def _are_plain_names(names: object) -> bool:
    return isinstance(names, Collection) and all(
        isinstance(n, str) and Path(n).name == n and n.strip(".") for n in names
    )


def refuse_newer(path: Path, version: object, newest: int) -> None:
    if isinstance(version, int) and version > newest:
        raise InputError(
            f"{path} has format version {version}, and this regpipe reads up to {newest}. Upgrade regpipe."
        )


def finish_switch(folder: Path) -> None:
    """Complete the publishing of a run that was killed, or wait for one that is at it now."""
    if (folder / _COMMITTED).exists():
        try:
            with FileLock(folder / _LOCK, timeout=_LONGEST_SWITCH):
                _switch(folder)
        except Timeout:
            if (folder / _COMMITTED).exists():
                raise RegpipeError(f"Another run is still publishing to {folder}.") from None


def read_run(folder: Path) -> dict[str, Any]:
    finish_switch(folder)
    run = _own_run(folder)
    if run is None:
        problem = "is damaged or not regpipe's" if (folder / RUN_FILE).exists() else "does not exist"
        raise InputError(f"{folder} holds no result: its {RUN_FILE} {problem}.")
    return run


def write_run(folder: Path, run: dict[str, Any]) -> None:
    (folder / RUN_FILE).write_text(json.dumps(run, indent=2, ensure_ascii=False, default=str) + "\n", "utf-8")


def amend_run(out: Path, run: dict[str, Any]) -> None:
    """Replace run.json alone, unless a later run has replaced it already."""
    with staging(out) as stage:
        if stage.previous.get("run_id") == run["run_id"]:
            write_run(stage.folder, run)
            (stage.folder / RUN_FILE).replace(out / RUN_FILE)
