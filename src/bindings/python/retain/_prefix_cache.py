"""States that are kept for later requests."""

from collections.abc import Iterable
from typing import NamedTuple

from . import _native
from ._arguments import PathLike, file_name, integer, text, wrong_type


class CacheStatistics(NamedTuple):
    """The first four are as of now, and the rest count from the start."""

    states: int
    memory_bytes: int
    files: int
    disk_bytes: int
    memory_hits: int
    disk_hits: int
    misses: int
    failed_reads: int
    failed_writes: int


class PrefixCache:
    """Where a Scheduler keeps states, by the tokens that they have read. Threads may share it.

    Past `memory_bytes`, those that were used longest ago go to the `directory`, and past
    `disk_bytes` away. Processes may share a directory, and each finds what the others write. With
    `write_through`, a request ends only once its states are there.

    Each of the `tenants` finds only its own states, and has an equal share of both budgets. Their
    names are written into the files, so they must not be secrets.
    """

    def __init__(
        self,
        directory: PathLike | None = None,
        *,
        memory_bytes: int = _native.memory_bytes,
        disk_bytes: int = _native.disk_bytes,
        write_through: bool = False,
        tenants: Iterable[str] = ("",),
    ) -> None:
        if isinstance(tenants, str) or not isinstance(tenants, Iterable):
            raise wrong_type("tenants", "a list of str", tenants)
        self._native = _native.PrefixCache(
            integer("memory_bytes", memory_bytes),
            None if directory is None else file_name("directory", directory),
            integer("disk_bytes", disk_bytes),
            bool(write_through),
            [text("tenants", tenant) for tenant in tenants],
        )

    @property
    def statistics(self) -> CacheStatistics:
        return CacheStatistics(*self._native.statistics())

    def save(self) -> None:
        """Writes what is only in memory to the directory, if there is one."""
        self._native.save()
