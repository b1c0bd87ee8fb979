"""Opening a table of any format as chunks of text cells. The first bytes tell the format."""

import gzip
import io
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import msgspec
from msgspec import Struct

from factmesh.errors import Refused, TooLarge
from factmesh.formats.media_types import GZIP_MAGIC, binary_table, why_not_text
from factmesh.formats.tables.delimited import DelimitedText, TextChunk
from factmesh.formats.tables.options import ReadOptions
from factmesh.formats.tables.schema import Field

CheckRows = Callable[[int], None]
"""Raises if that many filled rows, with the header, titles and notes, are too many to read on."""

REFUSED = 3
"""The exit status of the converter when its stderr is a message for the user."""


class Heading(Struct):
    """What a workbook or Parquet file says about its rows."""

    sheet: str | None = None
    fields: tuple[Field, ...] = ()
    notes: tuple[str, ...] = ()


class TableSource:
    """A table's rows as text. Whatever is unpacked goes to temporary files that have no name."""

    def __init__(
        self,
        origin: Path | bytes | IO[bytes],
        options: ReadOptions,
        most_bytes: int | None,
        check_rows: CheckRows | None,
    ) -> None:
        self._most_bytes, self._check_rows = most_bytes, check_rows
        self.heading = Heading()
        self.text: DelimitedText | None = None
        with ExitStack() as self._stack:
            self._file = self._opened(origin)
            self.format = binary_table(start := _start(self._file)) or "csv"
            if self.format != "csv":
                self._convert(options)
            elif not start.startswith((b"\xff\xfe", b"\xfe\xff")) and (why := why_not_text(start)):
                raise Refused(why)
            else:
                self.text = DelimitedText(self._file, options.encoding, options.header)
                self._stack.callback(self.text.close)
            self.close = self._stack.pop_all().close

    def chunks(self) -> Iterator[TextChunk]:
        count = 0
        for chunk in self._chunks():
            if self._check_rows:
                self._check_rows(count := count + sum(map(any, chunk.rows)))
            yield chunk

    def _chunks(self) -> Iterator[TextChunk]:
        if self.text:
            yield from self.text.chunks()
            return
        self._file.seek(0)
        self._file.readline()
        first = 1
        for line in self._file:
            rows = msgspec.json.decode(line)
            yield TextChunk(range(first, first + len(rows)), rows)
            first += len(rows)

    def _opened(self, origin: Path | bytes | IO[bytes]) -> IO[bytes]:
        if isinstance(origin, Path):
            file: IO[bytes] = self._stack.enter_context(origin.open("rb"))
            file = file if file.seekable() else self._copied(file)
        else:
            file = io.BytesIO(origin) if isinstance(origin, bytes) else self._copied(origin)
        if not _start(file).startswith(GZIP_MAGIC):
            return file
        try:
            with gzip.GzipFile(fileobj=file) as unpacked:
                return self._copied(unpacked)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise Refused(f"The gzip file is damaged or cut short: {error}.") from None

    def _copied(self, stream: IO[bytes] | gzip.GzipFile) -> IO[bytes]:
        copy = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        while data := stream.read(1 << 20):
            copy.write(data)
            if self._most_bytes and copy.tell() > self._most_bytes:
                raise TooLarge(f"The table is over {self._most_bytes:,} bytes when it is unpacked.")
        copy.seek(0)
        return copy

    def _convert(self, options: ReadOptions) -> None:
        file = self._copied(self._file)
        if "\0" in (sheet := options.sheet or ""):
            raise Refused("A sheet's name cannot hold a zero byte.")
        command = [sys.executable, "-Pm", f"{__package__}.convert", self.format, sheet]
        errors = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with subprocess.Popen(
            [*command, options.decimal or "."], stdin=file, stdout=subprocess.PIPE, stderr=errors
        ) as process:
            assert process.stdout
            try:
                self._file = self._copied(process.stdout)
            except BaseException:
                process.kill()
                raise
        if process.returncode == REFUSED:
            errors.seek(0)
            raise Refused(errors.read().decode(errors="replace"))
        if process.returncode:
            raise Refused("The file is damaged, or too large to read. Save the table as CSV.")
        self.heading = msgspec.json.decode(self._file.readline(), type=Heading)


def _start(file: IO[bytes]) -> bytes:
    start = file.read(8)
    file.seek(0)
    return start
