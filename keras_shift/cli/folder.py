"""A results folder: an append-only `records.jsonl` that survives kills and other processes."""

import contextlib
import json
import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from filelock import FileLock

from keras_shift.files import replace

from .errors import InputError
from .records import NewerFormatError, Record, Run

RECORDS = "records.jsonl"


class Folder:
    """The records in one folder, one per run. Reading needs no permission to write."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path / RECORDS
        self._lock = FileLock(path / ".lock")
        self._records: dict[str, Record] = {}
        self._bytes_read = 0
        self._lines_read = 0

    def create(self) -> None:
        """Make sure, before any work is done, that its results can be stored."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with self._lock:
                self._file.open("ab").close()
        except OSError as error:
            raise InputError(
                f"Cannot write results to {self.path}: {error.strerror}. "
                "Choose another folder with --out."
            ) from error
        self._catch_up()

    def records(self) -> list[Record]:
        """Each run's successful record, or else its latest."""
        self._catch_up()
        return list(self._records.values())

    def holds(self, run: Run) -> bool:
        """Whether `run` has succeeded, in this process or in another."""
        self._catch_up()
        return run.id in self._records and self._records[run.id].status == "ok"

    def append(self, records: Iterable[Record]) -> None:
        """Store records, and return once they are on disk. Finished work is not stored twice."""
        with self._lock, self._file.open("ab") as file:
            if self._catch_up():
                # We hold the lock, so whoever began the unfinished line is gone.
                file.truncate(self._bytes_read)
            new = [each for each in records if self._would_keep(each)]
            lines = "".join(f"{each.to_json()}\n" for each in new)
            file.write(self._missing_line_end() + lines.encode())
            file.flush()
            os.fsync(file.fileno())

    def replace_dataset(self, dataset: str, records: Iterable[Record]) -> None:
        """Put `records` in the place of a dataset's, for measures that are taken anew.

        Unlike `append`, this is not for a folder that another process is using.
        """
        kept = [each for each in self.records() if each.run.dataset != dataset]
        lines = "".join(f"{each.to_json()}\n" for each in (*kept, *records))
        replace(self._file, lines.encode())
        self._records, self._bytes_read, self._lines_read = {}, 0, 0

    @contextlib.contextmanager
    def frozen(self) -> Iterator[list[Record]]:
        """The records, with other processes kept waiting: the last report then has every run."""
        with self._lock:
            yield self.records()

    def _would_keep(self, record: Record) -> bool:
        held = self._records.get(record.run.id)
        if held is None or held.status == "ok":
            return held is None
        return record.status == "ok" or (record != held and record.finished >= held.finished)

    def _catch_up(self) -> bool:
        """Read what was appended since the last call. Return whether a torn line follows it."""
        if not self._file.exists():
            return False
        with self._file.open("rb") as file:
            file.seek(self._bytes_read)
            for line in file:
                if not line.endswith(b"\n") and not _is_json(line):
                    return True
                if line.strip():
                    self._take(line)
                self._bytes_read += len(line)
                self._lines_read += line.endswith(b"\n")
        return False

    def _take(self, line: bytes) -> None:
        place = f"{self._file}, line {self._lines_read + 1}"
        try:
            record = Record.from_json(line)
        except NewerFormatError as error:
            raise InputError(f"{place}: {error}") from error
        except ValueError as error:
            cause = error if _is_json(line) else "it is not JSON"
            warnings.warn(f"{place} is not a record, and is ignored: {cause}.", stacklevel=1)
            return
        if self._would_keep(record):
            self._records[record.run.id] = record

    def _missing_line_end(self) -> bytes:
        with self._file.open("rb") as file:
            file.seek(max(self._bytes_read - 1, 0))
            return b"" if file.read(1) in (b"", b"\n") else b"\n"


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return True
