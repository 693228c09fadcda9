"""`results.csv`: one row per run."""

import csv
import io
import json
from collections.abc import Sequence
from typing import Any

from ..records import Record
from ..text import for_spreadsheets
from .blocks import Reporters

_FIRST = ("dataset", "method", "seed", "metric", "score", "accuracy", "status")


def render(records: Sequence[Record], kinds: Reporters) -> str:
    rows = [row for record in records if (row := _row(record, kinds)) is not None]
    header = dict.fromkeys([*_FIRST, *(name for row in rows for name in row)])
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, header))
    writer.writerows([_cell(row.get(name)) for name in header] for row in rows)
    return text.getvalue()


def _row(record: Record, kinds: Reporters) -> dict[str, Any] | None:
    run, result = record.run, record.result
    known = run.kind in kinds and record.status != "not run"
    extra = kinds[run.kind].columns(record) if known else {}
    if extra is None:
        return None
    accuracy = result.score if result.metric == "accuracy" else None
    first = (
        run.dataset,
        run.method,
        run.seed,
        result.metric,
        result.score,
        accuracy,
        record.status,
    )
    row = dict(zip(_FIRST, first, strict=True))
    rest = extra | run.settings | {"kind": run.kind, "checksum": run.checksum}
    return row | {name: value for name, value in rest.items() if name not in row}


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        value = json.dumps(value)
    return for_spreadsheets(value) if isinstance(value, str) else value
