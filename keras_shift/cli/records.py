"""What is stored about one run: all that joins running to reporting.

A record is one line of JSON. Every kind of experiment uses the same fields, and keeps what is
particular to it in `settings`, `options` and `details`.
"""

import dataclasses
import functools
import hashlib
import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

FORMAT_VERSION = 1

Status = Literal["ok", "failed", "not run"]


class NewerFormatError(ValueError):
    """The record was written by a later release."""


@dataclass(frozen=True)
class Run:
    """Everything that decides a result. Two runs are the same work if all of this is equal.

    Attributes:
        kind: The kind of experiment, which says who reports it.
        dataset: The dataset's name.
        checksum: A digest of the data as it was read.
        settings: What the methods of one comparison share.
        method: The method's name.
        options: The method's own settings.
        seed: Decides the split, the initial weights and the shuffling.
    """

    kind: str
    dataset: str
    checksum: str
    settings: dict[str, Any]
    method: str
    options: dict[str, Any]
    seed: int

    @functools.cached_property
    def id(self) -> str:
        return digest([getattr(self, each.name) for each in dataclasses.fields(self)])

    @functools.cached_property
    def comparison(self) -> str:
        """Shared by the runs that differ only in method and seed, and so can be paired."""
        return digest([self.kind, self.dataset, self.checksum, self.settings])

    def __str__(self) -> str:
        return f"{self.dataset}, {self.method}, seed {self.seed}"


@dataclass(frozen=True)
class Result:
    """What a run measured: one headline score, and whatever else its report needs."""

    metric: str = ""
    score: float | None = None
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Record:
    """A run, how it ended, and where and when."""

    run: Run
    status: Status
    result: Result = field(default_factory=Result)
    error: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    hardware: dict[str, Any] = field(default_factory=dict)
    finished: str = ""
    seconds: float = 0.0

    def to_json(self) -> str:
        fields = dataclasses.asdict(self)
        flat = {"format_version": FORMAT_VERSION, **fields.pop("run"), **fields.pop("result")}
        return json.dumps(plain(flat | fields), separators=(",", ":"), allow_nan=False)

    @classmethod
    def from_json(cls, line: str | bytes) -> "Record":
        """Read a line of `records.jsonl`, or raise `ValueError`."""
        flat = json.loads(line)
        version = flat.get("format_version") if isinstance(flat, dict) else None
        if not isinstance(version, int):
            raise ValueError("it has no format_version")
        if version > FORMAT_VERSION:
            raise NewerFormatError(
                f"it is in format version {version}, but this release of keras-shift reads up to "
                f"version {FORMAT_VERSION}. Upgrade keras-shift to use this folder."
            )
        for name, kind in _TYPES.items():
            if name not in flat or not isinstance(flat[name], kind):
                raise ValueError(f"its {name} is missing or of the wrong type")
        return _built(cls, flat | {"run": _built(Run, flat), "result": _built(Result, flat)})


_TYPES: dict[str, Any] = {
    **dict.fromkeys(["kind", "dataset", "checksum", "method", "metric"], str),
    **dict.fromkeys(["status", "error", "finished"], str),
    **dict.fromkeys(["settings", "options", "details", "versions", "hardware"], dict),
    "seed": int,
    "score": float | int | None,
    "seconds": float | int,
}


def _built(cls: Any, flat: dict[str, Any]) -> Any:
    return cls(**{each.name: flat[each.name] for each in dataclasses.fields(cls)})


def by_comparison(records: Iterable[Record]) -> list[list[Record]]:
    """The records in groups that differ only in method and seed."""
    groups: dict[str, list[Record]] = {}
    for record in records:
        groups.setdefault(record.run.comparison, []).append(record)
    return list(groups.values())


def plain(value: Any) -> Any:
    """Turn NumPy values into Python's, and NaN, which JSON lacks, into null."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def digest(value: Any) -> str:
    """A name for `value` that is the same in every process."""
    # JSON's 1 and 1.0 are one number, and a suite file may spell a setting either way.
    canonical = json.loads(json.dumps(plain(value)), parse_float=_whole_if_exact)
    return hashlib.sha256(json.dumps(canonical, sort_keys=True).encode()).hexdigest()[:20]


def _whole_if_exact(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number
