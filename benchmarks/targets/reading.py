"""Does reading a file take time and memory in proportion to its rows?

    python -m benchmarks.targets.reading [--rows 100000 1000000] [--formats csv keel]

Each file has ten numeric columns, a nominal one, a date for `by` and a label. Each is read in a
fresh process, after a tiny file of the same format, so that imports count for neither figure.
Time is CPU time, and memory is the rise of the peak resident size.
"""

import argparse
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from ..memory import apart, peak_megabytes

NUMBERS = [f"x{j}" for j in range(10)]


def make_table(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(50, 20, (rows, len(NUMBERS))).round(4), columns=NUMBERS)
    table["colour"] = rng.choice(["red", "green", "blue"], rows)
    table["month"] = rng.choice([f"2024-{month:02}-01" for month in range(1, 13)], rows)
    table["label"] = rng.choice(["no", "yes"], rows)
    return table


def write_keel(table: pd.DataFrame, path: Path) -> None:
    kinds = {
        name: "real" if name in NUMBERS else "{" + ",".join(table[name].unique()) + "}"
        for name in table
    }
    attributes = "".join(f"@attribute {name} {kind}\n" for name, kind in kinds.items())
    path.write_text(f"@relation reading\n{attributes}@data\n")
    table.to_csv(path, mode="a", header=False, index=False)


def write_npz(table: pd.DataFrame, path: Path) -> None:
    label, month = (table[name].to_numpy(str) for name in ("label", "month"))
    np.savez(path, x=table[NUMBERS].to_numpy(), label=label, month=month)


WRITERS: dict[str, Callable[[pd.DataFrame, Path], object]] = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "csv.gz": lambda table, path: table.to_csv(
        path, index=False, compression={"method": "gzip", "compresslevel": 1}
    ),
    "decimal-comma": lambda table, path: table.to_csv(path, index=False, sep=";", decimal=","),
    "keel": write_keel,
    "parquet": lambda table, path: table.to_parquet(path),
    "npz": write_npz,
    "xlsx": lambda table, path: table.to_excel(path, index=False),
}


def write(kind: str, rows: int, path: Path) -> None:
    WRITERS[kind](make_table(rows), path)


def read(tiny: Path, path: Path, rows: int) -> tuple[float, float]:
    """The CPU seconds and megabytes that loading `path` takes."""
    from keras_shift.data import load

    load(tiny, "label", "month")
    before, start = peak_megabytes(), time.process_time()
    dataset = load(path, "label", "month")
    seconds = time.process_time() - start
    if len(dataset.x) != rows:
        raise RuntimeError(f"{path} gave {len(dataset.x)} rows, not {rows}.")
    return seconds, peak_megabytes() - before


def main() -> None:
    parser = argparse.ArgumentParser(description="Time and memory of reading, by size and format.")
    parser.add_argument("--rows", type=int, nargs=2, default=[100_000, 1_000_000])
    parser.add_argument(
        "--formats",
        nargs="+",
        choices=WRITERS,
        default=[kind for kind in WRITERS if kind != "xlsx"],
        help="xlsx takes minutes to write, and runs only when named",
    )
    arguments = parser.parse_args()
    multiprocessing.set_forkserver_preload(["keras_shift.data"])  # imported once, for all
    few, many = arguments.rows
    print(f"| Format | {few:,} rows | {many:,} rows | Time ratio | Memory ratio |")
    print("|---|---|---|---|---|")
    for kind in arguments.formats:
        with tempfile.TemporaryDirectory() as folder:
            tiny, path = Path(folder, f"tiny.{kind}"), Path(folder, f"table.{kind}")
            write(kind, 100, tiny)
            costs = []
            for rows in arguments.rows:
                apart(write, kind, rows, path)
                costs.append(apart(read, tiny, path, rows))
        cells = [f"{seconds:.2f} s, {megabytes:.0f} MB" for seconds, megabytes in costs]
        ratios = [f"{b / a:.1f}" if a else "" for a, b in zip(*costs, strict=True)]
        print(f"| {' | '.join([kind, *cells, *ratios])} |", flush=True)


if __name__ == "__main__":
    main()
