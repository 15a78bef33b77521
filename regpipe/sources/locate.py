"""From what a user names to the files that it stands for."""

import glob
import os
import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from regpipe.errors import InputError
from regpipe.names import redact, suggestion

_PATTERN = re.compile(r"[*?[]")


def is_url(source: object) -> bool:
    return isinstance(source, str) and bool(re.match(r"[a-z][a-z0-9+]*://", source))


def _root(pattern: str) -> str:
    """The folder above a pattern's first wildcard, and above any name=value folders that lead to it."""
    return re.sub(r"([^/]*=[^/]*/)*[^/]*$", "", _PATTERN.split(pattern)[0])


def _is_data(path: str) -> bool:
    """Writers leave markers and checksums such as _SUCCESS and .part-0.crc beside their files."""
    return not any(part.startswith((".", "_")) and "=" not in part for part in path.split("/"))


def local_files(source: str | Path) -> tuple[list[str], str]:
    """The files in order, and the folder below which their paths may name partitions."""
    path = Path(source).expanduser()
    if path.is_dir():
        files = [file for file in path.rglob("*") if _is_data(file.relative_to(path).as_posix()) and file.is_file()]
        found, root = [file for file in files if file.suffix == ".parquet"] or files, str(path)
    elif path.exists():
        found, root = [path], str(path)
    elif _PATTERN.search(str(path)):
        matched = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207  The pattern may be absolute.
        found, root = [file for file in matched if file.is_file()], _root(path.as_posix())
    else:
        beside = [file.name for file in path.parent.iterdir()] if path.parent.is_dir() else []
        hint = suggestion(path.name, beside)
        raise InputError(f"There is no file {str(path)!r}. {hint if hint.endswith('?') else ''}".strip())
    if not found:
        raise InputError(f"There are no files in {str(path)!r}.")
    return sorted(map(str, found)), root


def s3_files(url: str) -> tuple[list[str], str, Any]:
    """The same for an s3:// URL, and the file system. Keys, region and endpoint come from AWS's variables."""
    from pyarrow import fs

    pattern = url.removeprefix("s3://").rstrip("/")
    root = _root(pattern) if _PATTERN.search(pattern) else pattern
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    try:
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        region = region or (None if endpoint else fs.resolve_s3_region(pattern.split("/")[0]))
        system = fs.S3FileSystem(endpoint_override=endpoint, region=region)
        if system.get_file_info(pattern).is_file:
            return [pattern], pattern, system
        listed = system.get_file_info(fs.FileSelector(root.rstrip("/"), recursive=True, allow_not_found=True))
    except (OSError, ValueError) as error:
        raise InputError(f"{redact(url)} cannot be listed: {error}") from None
    paths = [item.path for item in listed if item.is_file and _is_data(item.path.removeprefix(root).lstrip("/"))]
    if root != pattern:
        depth = None if "**" in pattern else pattern.count("/")
        paths = [p for p in paths if fnmatchcase(p, pattern.replace("**/", "*")) and depth in (None, p.count("/"))]
    if not paths:
        raise InputError(f"There are no files at {redact(url)}.")
    return sorted(paths), root, system
