"""What all workloads share: loaded tables, repeated runs and the check for equal results."""

import os
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from . import data
from .data import Dataset
from .engines import DuckDB, Engine, Rowtide, Run, remove

Timings = dict[str, Run]


def median(runs: Sequence[Run]) -> Run:
    """The median time, with the highest peak."""
    return Run(statistics.median(run.seconds for run in runs), max(run.peak_bytes for run in runs))


def settle(*paths: Path) -> None:
    """Brings these paths into the page cache, and lets the disk finish with the set-up."""
    buffer = bytearray(1 << 20)
    for file in (file for path in paths for file in (path, *path.rglob("*")) if file.is_file()):
        with file.open("rb", buffering=0) as opened:
            while opened.readinto(buffer):
                pass
    os.sync()
    time.sleep(0.5)


@dataclass
class Harness:
    folder: Path
    scale: float
    repeats: int
    rowtide: Rowtide
    # The peers of the headline workloads. The others meet DuckDB alone, the fastest.
    peers: list[Engine]
    duckdb: DuckDB = field(default_factory=DuckDB)

    def lineitem(self, share: float = 1) -> Dataset:
        return data.lineitem(self.folder / "data", round(self.scale * share, 6))

    def rows(self, at_full_scale: int) -> int:
        """A size that shrinks with `--scale`."""
        return max(10, round(at_full_scale * self.scale / 6))

    def path(self, engine: Engine, name: str) -> Path:
        return self.folder / "tables" / f"{engine.name}-{name}".replace(" ", "-")

    def loaded(self, engine: Engine, dataset: Dataset) -> Path:
        table = self.path(engine, dataset.name)
        if not table.exists():
            engine.load(dataset.rows, table, dataset.key)
        return table

    def fresh_copy(self, engine: Engine, dataset: Dataset, *inputs: Path) -> Path:
        table = self.path(engine, "copy")
        engine.copy(self.loaded(engine, dataset), table)
        settle(table, *inputs)
        return table

    def time_load(self, dataset: Dataset, engines: Sequence[Engine]) -> Timings:
        def once(engine: Engine) -> tuple[Run, Path]:
            table = self.path(engine, dataset.name)
            remove(table)
            settle(dataset.rows)
            return engine.load(dataset.rows, table, dataset.key), table

        return self._compare(f"load {dataset.name}", engines, once)

    def time_apply(self, dataset: Dataset, batch: Path, engines: Sequence[Engine]) -> Timings:
        def once(engine: Engine) -> tuple[Run, Path]:
            table = self.fresh_copy(engine, dataset, batch)
            return engine.apply(batch, table, dataset.key), table

        return self._compare(f"apply {batch.parent.name}{batch.suffix}", engines, once)

    def _compare(
        self, what: str, engines: Sequence[Engine], once: Callable[[Engine], tuple[Run, Path]]
    ) -> Timings:
        # In turns, so that a slow spell of the machine falls on all alike.
        rounds = [[once(engine) for engine in engines] for _ in range(self.repeats)]
        check_equal(what, list(zip(engines, (table for _, table in rounds[-1]), strict=True)))
        return {
            engine.name: median([runs[at][0] for runs in rounds])
            for at, engine in enumerate(engines)
        }


def check_equal(what: str, tables: Sequence[tuple[Engine, Path]]) -> None:
    sums = {engine.name: engine.checksum(table) for engine, table in tables}
    if len(set(sums.values())) != 1:
        raise SystemExit(f"{what}: the results differ: {sums}")
