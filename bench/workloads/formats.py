"""Reading and writing each kind of file."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import duckdb
import polars as pl
import pyreadstat
from deltalake import write_deltalake

from .. import data
from ..data import Dataset, cached, from_query, literal
from ..engines import DeltaRs, DuckDBToParquet, Run, file_checksum, timed
from ..harness import Changes, Harness, settle
from ..report import Report, amount

# With the share of lineitem that each holds.
LOADED = {"csv": 0.225, "csv.gz": 0.1, "jsonl": 0.1}


def loads(harness: Harness, report: Report) -> None:
    for suffix, share in LOADED.items():
        source = harness.lineitem(share)
        rows = from_query(source.rows.with_suffix(f".{suffix}"), f"from {literal(source.rows)}")
        dataset = replace(source, name=rows.name, rows=rows)
        timings = harness.time_load(dataset, [harness.rowtide, harness.duckdb, DuckDBToParquet()])
        report.race(f"load {rows.stat().st_size / 1e9:.2f} GB of `.{suffix}`", timings)
        harness.forget(dataset)


class DataFrame(DeltaRs):
    """Reads a file with the fastest library for its format, and writes it with delta-rs."""

    def __init__(self, read: Callable[[Path], pl.DataFrame]) -> None:
        self.read = read

    def load(self, dataset: Dataset, table: Path) -> Run:
        return timed(lambda: write_deltalake(table, self.read(dataset.rows).to_arrow()))


def _read_sas(path: Path) -> pl.DataFrame:
    return pl.DataFrame(pyreadstat.read_sas7bdat(path, output_format="polars")[0])


def other_loads(harness: Harness, report: Report) -> None:
    """The formats that DuckDB reads only through extensions."""
    customers = data.customers(harness.folder / "data", harness.rows(1_000_000))
    people = pl.read_parquet(customers.rows).drop("address2", "zip")
    lines = harness.lineitem(0.1)
    formats: list[tuple[Dataset, str, Callable[[Path], object], DataFrame]] = [
        (
            lines,
            "arrow",
            lambda to: pl.read_parquet(lines.rows).write_ipc(to),
            DataFrame(pl.read_ipc),
        ),
        (customers, "xlsx", people.head(len(people) // 4).write_excel, DataFrame(pl.read_excel)),
        (customers, "sas7bdat", partial(pyreadstat.write_sas7bdat, people), DataFrame(_read_sas)),
    ]
    for source, suffix, write, peer in formats:
        rows = cached(source.rows.with_suffix(f".{suffix}"), write)
        timings = harness.time_load(replace(source, rows=rows), [harness.rowtide, peer])
        report.race(f"load {rows.stat().st_size / 1e6:.0f} MB of `.{suffix}`", timings)


def exports(harness: Harness, report: Report) -> None:
    dataset, rowtide, peer = harness.lineitem(0.1), harness.rowtide, harness.duckdb
    table, file = harness.loaded(rowtide, dataset), harness.loaded(peer, dataset)
    settle(table, file)

    def copy(to: Path) -> None:
        with duckdb.connect(file, read_only=True) as connection:
            connection.execute(f"copy t to {literal(to)}")

    for suffix in ("parquet", "csv", "jsonl"):
        ours, theirs = (harness.path(own, f"export.{suffix}") for own in (rowtide, peer))
        timings = harness.in_turns(
            {
                rowtide.name: partial(rowtide.run_plain, "export", table, "-o", ours),
                peer.name: partial(timed, partial(copy, theirs)),
            }
        )
        if file_checksum(ours) != file_checksum(theirs):
            raise SystemExit(f"export as {suffix}: the results differ")
        report.race(f"export {amount(harness.rows(3_600_000))} as `.{suffix}`", timings)


def debezium(harness: Harness, report: Report) -> None:
    dataset, rowtide, peer = harness.lineitem(), harness.rowtide, harness.duckdb
    size = harness.rows(100_000)
    [batch] = dataset.batches(size)
    events = from_query(
        batch.with_name("events.jsonl"),
        f"""select if(op = 'd', image, null) as before, if(op = 'd', null, image) as after,
                {{connector: 'postgresql', db: 'shop', "table": 'lineitem',
                  lsn: row_number() over ()}} as source, if(op = 'i', 'c', op) as op
            from (select op, struct_pack(*columns('^l_')) as image from {literal(batch)})""",
    )

    def theirs(table: Path) -> Run:
        query = f"select op, unnest(coalesce(after, before)) from {literal(events)}"
        return peer.apply_query(query, table, dataset.key)

    changes: Changes = {rowtide: partial(rowtide.apply, events, key=dataset.key), peer: theirs}
    report.race(
        f"apply {amount(size)}, from Debezium", harness.time_change(dataset, changes, events)
    )
