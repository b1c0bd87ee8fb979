"""A DuckDB instance that can read and write only the index's folder."""

import glob
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from factmesh.errors import BadRequest, QueryStopped, excerpt
from factmesh.formats import regex
from factmesh.sparql.sql import SqlStatement, sort_key
from factmesh.store.index.manifest import damaged_files
from factmesh.store.index.queries import Damaged
from factmesh.store.index.regex_process import RegexProcess

SPILL = "spill"
_ROWS_AT_ONCE = 2048
_REGEX_BYTES = 1 << 30
_THREAD_BYTES = 125_000_000
"""The least memory that DuckDB's documentation asks for each thread."""
_KEY = "STRUCT(rank INTEGER, number DOUBLE, tie VARCHAR)"


class Engine:
    """Runs one statement at a time, under its own limits on memory and on temporary files."""

    def __init__(
        self, folder: Path, memory_bytes: int, disk_bytes: int, *, writes: bool = False
    ) -> None:
        import duckdb  # noqa: PLC0415 (A site that nobody queries is spared its time and memory.)

        self._duckdb: Any = duckdb
        self._folder, self._interrupted = folder, False
        self._spill = folder / SPILL / uuid.uuid4().hex
        self._statement = SqlStatement()
        self._regex_process = RegexProcess(max(memory_bytes, _REGEX_BYTES))
        settings = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "allow_community_extensions": False,
            "python_enable_replacements": False,
            "enable_external_file_cache": False,
            # This pass loses columns of correlated subqueries, and is very slow on deep plans.
            "disabled_optimizers": "projection_pullup",
            "memory_limit": f"{memory_bytes}B",
            "threads": min(len(os.sched_getaffinity(0)), max(1, memory_bytes // _THREAD_BYTES)),
            "temp_directory": str(self._spill),
            "max_temp_directory_size": f"{disk_bytes}B",
        }
        if writes:  # More threads cost more in all, and a pushed filter splits each line twice.
            settings |= {"threads": 1, "disabled_optimizers": "projection_pullup,filter_pushdown"}
        self._db = self._duckdb.connect(config=settings)
        self._db.execute("SET allowed_directories = ?", [[f"{folder}/", glob.escape(f"{folder}/")]])
        self._db.execute(
            """SET enable_external_access = false; SET parquet_metadata_cache = true;
            SET enable_progress_bar = false; SET lock_configuration = true"""
        )
        for name, each in (("call_back", False), ("call_back_each", True)):
            options = {"null_handling": "special", "side_effects": each}
            self._db.create_function(
                name, self._call_back, ["INTEGER", "VARCHAR"], "VARCHAR", **options
            )
        self._db.create_function("sort_key", sort_key, ["VARCHAR"], duckdb.sqltype(_KEY))

    def _call_back(self, number: int, packed: str) -> str | None:
        if self._interrupted:  # DuckDB itself would first finish some thousand rows.
            return None
        token = regex.isolation.set(self._regex_process.call)
        try:
            return self._statement.call_back(number, packed)
        finally:  # The thread outlives this engine's process.
            regex.isolation.reset(token)

    def batches(self, statement: SqlStatement, sql: str) -> Iterator[list[Any]]:
        """Run a statement, and yield its rows some at a time.

        It raises MemoryError past either limit, and OSError if it cannot write.
        """
        self._statement = statement
        try:
            result = self._db.execute(sql, statement.parameters(sql))
            while not self._interrupted and (rows := result.fetchmany(_ROWS_AT_ONCE)):
                yield rows
        except self._duckdb.Error as error:
            if not self._interrupted:
                raise self._translated(error) from None
        if self._interrupted:
            raise QueryStopped("The query was stopped.")

    def _translated(self, error: Exception) -> Exception:
        reason = excerpt(str(error).splitlines()[0], 300)
        if damaged_files(self._folder):
            return Damaged(reason)
        if isinstance(error, self._duckdb.OutOfMemoryException) or "Out of Memory" in reason:
            return MemoryError(str(error))
        if isinstance(error, self._duckdb.IOException):
            return OSError(reason)
        return BadRequest(f"The query cannot be run: {reason}")

    def rows(self, statement: SqlStatement, sql: str) -> list[Any]:
        return [row for batch in self.batches(statement, sql) for row in batch]

    def scan(self, name: str, columns: dict[str, Any], sql: str) -> None:
        """Run a statement that reads NumPy arrays as the table `name`, with no copy of them."""
        self._db.register(name, columns)
        try:
            self.rows(SqlStatement(), sql)
        finally:
            self._db.unregister(name)

    @property
    def is_reusable(self) -> bool:
        return not (self._interrupted or self._regex_process.has_started)

    def interrupt(self) -> None:
        self._interrupted = True
        self._db.interrupt()
        self._regex_process.kill()

    def close(self) -> None:
        self._db.close()
        self._regex_process.close()
        shutil.rmtree(self._spill, ignore_errors=True)
