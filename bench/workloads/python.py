"""The Python package, beside the command and delta-rs."""

import importlib
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, QueryBuilder, write_deltalake

from ..engines import DeltaRs, Engine, Rowtide, Run, remove, timed
from ..harness import Harness, check_equal
from ..report import Report, amount, duration
from .headline import batch_sizes

SOURCE = Path(__file__).parents[2] / "crates" / "rowtide-py" / "python" / "rowtide"


class Package(Rowtide):
    """Timed as delta-rs is: from reading the batch with pyarrow, with a table that it opens."""

    name = "Python"

    def __init__(self, harness: Harness) -> None:
        build, folder = harness.rowtide.binary.parent, harness.path(self, "package")
        super().__init__(build)
        if not folder.exists():
            shutil.copytree(SOURCE, folder / "rowtide")
            shutil.copyfile(build / "librowtide_py.so", folder / "rowtide" / "_native.abi3.so")
            sys.path.insert(0, str(folder))
        self.folder = folder
        self.package: Any = importlib.import_module("rowtide")

    def apply(self, batch: Path, table: Path, key: tuple[str, ...]) -> Run:
        return timed(lambda: self.package.Table(table).apply(pq.read_table(batch)))


class PackageOnFiles(Package):
    """Given the command's own input."""

    def apply(self, batch: Path, table: Path, key: tuple[str, ...]) -> Run:
        return timed(lambda: self.package.Table(table).apply(batch))


def _race(harness: Harness, ours: Engine, other: Engine) -> Iterator[tuple[str, float, float]]:
    dataset = harness.lineitem()
    for size in batch_sizes(harness):
        [batch] = dataset.batches(size)
        own, theirs = harness.time_apply(dataset, batch, [ours, other]).values()
        yield f"apply {amount(size)} from Python", own.seconds, theirs.seconds


def beside_command(harness: Harness, report: Report) -> None:
    for what, own, usual in _race(harness, PackageOnFiles(harness), harness.rowtide):
        times = f"{duration(own)} and {duration(usual)} ({own / usual:.2f}× its time)"
        report.figure(f"{what}, and by the command", times)


def beside_merge(harness: Harness, report: Report) -> None:
    for what, own, theirs in _race(harness, Package(harness), DeltaRs()):
        times = f"{duration(own)} and {duration(theirs)} (**{theirs / own:,.0f}×**)"
        report.figure(f"{what}, and `DeltaTable.merge`, each after `pq.read_table`", times)


def frames(harness: Harness, report: Report) -> None:
    """Rows that are in memory into a table, and back."""
    dataset, package, peer = harness.lineitem(0.1), Package(harness), DeltaRs()
    rows, ours, theirs = (
        pq.read_table(dataset.rows),
        *(harness.path(own, "frame") for own in (package, peer)),
    )

    def into(table: Path, write: Callable[[], object]) -> Run:
        remove(table)
        return timed(write)

    def load() -> object:
        return package.package.load(rows, into=ours, key=list(dataset.key))

    def query() -> object:
        return pa.table(QueryBuilder().register("t", DeltaTable(theirs)).execute("select * from t"))

    loads = {
        Rowtide.name: lambda: into(ours, load),
        peer.name: lambda: into(theirs, lambda: write_deltalake(theirs, rows)),
    }
    report.race(f"load {amount(len(rows))} from Python", harness.in_turns(loads))
    check_equal("load from Python", [(package, ours), (peer, theirs)])
    reads = {
        Rowtide.name: lambda: timed(lambda: package.package.Table(ours).export().to_pyarrow()),
        peer.name: lambda: timed(query),
    }
    report.race(f"export {amount(len(rows))} to Python", harness.in_turns(reads))
