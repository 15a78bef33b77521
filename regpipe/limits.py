"""How large a job may be, and how much of the machine it may use."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from regpipe.errors import InputError

MAX_FORMULA_LENGTH = 100_000
MAX_NESTING = 32
MAX_OPERATIONS = 200
MAX_COLUMNS = 5_000
MAX_GROUPS = 2_000_000
MAX_SEGMENTS = 200_000
MAX_MODEL_SIZE = 100_000_000  # groups × columns²

# Beyond these, the weighted square of a value would leave the range of a double.
LARGEST_VALUE = 1e100
SMALLEST_SCALE = 1e-100

WIDEST_DECIMAL = 38  # The digits that a Polars decimal holds.

MEGABYTE = 1_000_000
_LIBRARY_BYTES = 280 * MEGABYTE
_WORKER_BYTES = 90 * MEGABYTE
_COPIES_OF_MODEL = 8
_GROUP_BYTES = 1_300  # Its totals, and its rows in the tables.
SMALLEST_MEMORY_LIMIT = 500 * MEGABYTE
_CGROUP_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_memory() -> int:
    """The bytes that this machine, or the container that we run in, allows."""
    sizes = []
    with suppress(AttributeError):  # Windows has no sysconf.
        sizes.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for name in _CGROUP_FILES:
        with suppress(OSError, ValueError):  # No such controller, or its value is "max".
            sizes.append(int(Path(name).read_text()))
    return min(sizes, default=8_000 * MEGABYTE)


@dataclass(frozen=True)
class Resources:
    threads: int
    memory: int

    @property
    def workers(self) -> int:
        """How many chunks are worked on at once. Their size never varies, so neither do the sums."""
        return max(1, min(self.threads, (self.memory - _LIBRARY_BYTES) // (2 * _WORKER_BYTES)))

    @property
    def sort_memory(self) -> int:
        """What DuckDB may hold before it spills to disk."""
        return min(self.memory // 6, 320 * MEGABYTE)

    def require(self, numbers: int, cause: str, groups: int = 0) -> None:
        """Refuse, before anything is allocated, a model that keeps this many numbers."""
        if numbers > MAX_MODEL_SIZE:
            raise InputError(
                f"{cause}: that takes {numbers:,} numbers, and the limit is {MAX_MODEL_SIZE:,}. "
                "Use fewer groups, levels or terms."
            )
        needed = _LIBRARY_BYTES + _WORKER_BYTES + 8 * _COPIES_OF_MODEL * numbers + _GROUP_BYTES * groups
        if needed > max(self.memory, SMALLEST_MEMORY_LIMIT):
            raise InputError(
                f"{cause}: that needs about {needed // MEGABYTE:,} MB, and the memory limit is "
                f"{self.memory // MEGABYTE:,} MB. Raise --memory-limit, or use fewer groups, levels or terms."
            )
