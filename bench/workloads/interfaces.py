"""The shapes through each interface, and a large write from Spark."""

import os
import sys
from functools import partial
from importlib import import_module
from pathlib import Path

import polars as pl
import psycopg
from pyspark.sql import SparkSession

from ..engines import Engine, Run, timed
from ..harness import Changes, Harness
from ..report import Report, amount, duration
from .history import CHANGED, LEDGER, REVISIONS, SCD2, Shaped, moves
from .python import Package
from .server import served


class Through(Shaped):
    """The same tables, changed through another interface."""

    def __init__(self, name: str, usual: Shaped) -> None:
        super().__init__(usual.binary.parent, usual.options)
        self.name = name


def _copy_in(url: str, text: bytes, table: Path) -> Run:
    with psycopg.connect(url, autocommit=True) as connection:

        def work() -> None:
            statement = f'copy "{table.name}" from stdin (format csv, header)'
            with connection.cursor().copy(statement.encode()) as into:
                into.write(text)

        return timed(work)


def shapes(harness: Harness, report: Report) -> None:
    package, rows = Package(harness).package, 10_000_000

    def from_python(batch: Path, table: Path) -> Run:
        return timed(lambda: package.Table(table).apply(batch, effective_at=CHANGED))

    with served(harness, harness.folder / "tables") as url:
        for shape in (SCD2, LEDGER, REVISIONS):
            dataset, ours = shape.dataset(harness, rows), shape.engine(harness)
            for size in (1_000, harness.rows(100_000)):
                batch = moves(dataset, size)
                text = pl.read_parquet(batch).write_csv().encode()
                usual: list[Engine] = [ours, shape.peer]
                changes: Changes = {
                    **{own: partial(own.apply, batch, key=dataset.key) for own in usual},
                    Through("Python", ours): partial(from_python, batch),
                    Through("serve", ours): partial(_copy_in, url, text),
                }
                timings = harness.time_change(dataset, changes, batch)
                peer = timings.pop(shape.peer.name).seconds
                times = (
                    f"{duration(own.seconds)} ({peer / own.seconds:.1f}×)"
                    for own in timings.values()
                )
                report.figure(
                    f"{shape.name} of {amount(harness.rows(rows))}, {amount(size)}:"
                    " by the command, Python and `serve`",
                    f"{', '.join(times)}; DuckDB {duration(peer)}",
                )
            harness.forget(dataset)


def spark(harness: Harness, report: Report) -> None:
    """On one machine, so this shows what Spark costs and not what a cluster gains."""
    dataset, package, size = harness.lineitem(), Package(harness), harness.rows(1_000_000)
    [batch] = dataset.batches(size)
    os.environ.update(
        SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable, PYTHONPATH=str(package.folder)
    )
    builder = SparkSession.builder.master("local[*]").config("spark.ui.enabled", "false")
    with builder.getOrCreate() as session:
        apply = partial(import_module("rowtide.spark").apply, session.read.parquet(str(batch)))
        changes: Changes = {
            package: lambda table: timed(partial(apply, into=table)),
            harness.rowtide: partial(harness.rowtide.apply, batch, key=dataset.key),
        }
        own, usual = harness.time_change(dataset, changes, batch).values()
    report.figure(
        f"apply {amount(size)} from Spark on this one machine, and by the command",
        f"{duration(own.seconds)} and {duration(usual.seconds)}",
    )
