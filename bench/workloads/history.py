"""Shapes with history: a dimension of 100M customers, and a ledger of their balances."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import duckdb
import pyarrow.parquet as pq

from .. import data
from ..data import Dataset, derived, from_query, literal
from ..engines import DuckDB, Rowtide, Run
from ..harness import Harness, median, settle
from ..report import Report, amount, duration

# A statement has no time but the clock's.
LOADED, CHANGED, OPEN_END = "2020-01-01", str(datetime.now(UTC).date()), "4000-12-31"
VALUES = ("name", "address1", "address2", "city", "state", "zip")
BUSY_KEY_VERSIONS = 10_000
LISTED_KEYS = 1_000


class Shaped(Rowtide):
    def __init__(self, build: Path, options: Sequence[str]) -> None:
        super().__init__(build)
        self.options = options

    def load(self, dataset: data.Dataset, table: Path) -> Run:
        design = ["--key", "id", *self.options, "--effective-at", LOADED]
        return self.run("load", dataset.rows, "--into", table, *design)

    def apply(self, batch: Path, table: Path, key: tuple[str, ...]) -> Run:
        return self.run("apply", batch, "--into", table, "--effective-at", CHANGED)


def _differs(columns: Sequence[str]) -> str:
    return " or ".join(f"t.{column} is distinct from b.{column}" for column in columns)


def _rows_of_keys(batch: Path) -> str:
    """The table's rows of a batch's keys. A short list of them is faster than any join."""
    keys = pq.read_table(batch, columns=["id"])["id"]
    if len(keys) > LISTED_KEYS:
        return f"from t semi join {literal(batch)} using (id)"
    return f"from t where id in ({', '.join(map(str, keys.to_pylist()))})"


class DuckDBHistory(DuckDB):
    """Loads each row with the columns that its shape generates."""

    generated: str

    def load(self, dataset: data.Dataset, table: Path) -> Run:
        return self.execute(
            table, f"create table t as select *, {self.generated} from {literal(dataset.rows)}"
        )


class DuckDBDimension(DuckDBHistory):
    """A join for the changed rows, an UPDATE of their end, and an INSERT."""

    generated = f"date '{LOADED}' as valid_from, date '{OPEN_END}' as valid_to"

    def apply(self, batch: Path, table: Path, key: tuple[str, ...]) -> Run:
        is_open = f"t.valid_to = date '{OPEN_END}'"
        return self.execute(
            table,
            f"""create temp table changed as
                    with found as materialized ({_rows_of_keys(batch)})
                    select b.* from found t join {literal(batch)} b using (id)
                    where {is_open} and ({_differs(VALUES)});
                begin;
                update t set valid_to = date '{CHANGED}' from changed b
                    where t.id = b.id and {is_open};
                insert into t select *, date '{CHANGED}', date '{OPEN_END}' from changed;
                commit""",
        )


class DuckDBLedger(DuckDBHistory):
    """One join for each key's newest posting, and one INSERT of both halves."""

    generated = f"1::bigint as rev, 1 as record_count, date '{LOADED}' as changed_at"

    def apply(self, batch: Path, table: Path, key: tuple[str, ...]) -> Run:
        posted = f"date '{CHANGED}' as changed_at"
        return self.execute(
            table,
            f"""create temp view b as from {literal(batch)};
                create temp table old as
                    with found as materialized ({_rows_of_keys(batch)})
                    select t.* from (
                        from found qualify
                        row_number() over (partition by id order by rev desc, record_count desc) = 1
                    ) t join b using (id) where {_differs([*VALUES, "balance"])};
                insert into t
                    select * replace (
                        -balance as balance, rev + 1 as rev, -1 as record_count, {posted}
                    ) from old
                    union all select b.*, rev + 1, 1, {posted} from b join old using (id)""",
        )


class DuckDBRevisions(DuckDBHistory):
    """One join for each key's newest revision, and one INSERT."""

    generated = f"1::bigint as rev, 'i' as op, date '{LOADED}' as changed_at"

    def apply(self, batch: Path, table: Path, key: tuple[str, ...]) -> Run:
        return self.execute(
            table,
            f"""insert into t
                with found as materialized ({_rows_of_keys(batch)})
                select b.*, rev + 1, 'u', date '{CHANGED}' from (
                    from found qualify row_number() over (partition by id order by rev desc) = 1
                ) t join {literal(batch)} b using (id) where {_differs(VALUES)}""",
        )


@dataclass(frozen=True)
class Shape:
    name: str
    options: str
    peer: DuckDB

    def engine(self, harness: Harness) -> Shaped:
        return Shaped(harness.rowtide.binary.parent, self.options.split())

    def dataset(self, harness: Harness, rows: int) -> Dataset:
        """Under a name of its own, since its tables differ from the other shapes'."""
        own = data.customers(harness.folder / "data", harness.rows(rows))
        if self is LEDGER:
            balance = "((hash(id) % 1000000) / 100)::decimal(12,2) as balance"
            update = f"{own.update}, (balance + 1)::decimal(12,2) as balance"
            own = derived(own, "balances", f"select *, {balance} from base", update=update)
        return replace(own, name=f"{own.name}-{self.name}")


SCD2 = Shape(
    "SCD2", f"--shape=scd2 --open-end={OPEN_END} --column-type=valid_from=date", DuckDBDimension()
)
LEDGER = Shape(
    "ledger", "--shape=ledger --measures=balance --column-type=changed_at=date", DuckDBLedger()
)
REVISIONS = Shape("revisions", "--shape=revisions --column-type=changed_at=date", DuckDBRevisions())


def moves(dataset: Dataset, size: int) -> Path:
    query = f"""
        select * replace ({dataset.update})
        from (from {literal(dataset.rows)} using sample {size} rows (reservoir, {size}))
        order by hash(id)"""
    return from_query(dataset.rows.parent / f"{dataset.rows.stem}-1x{size}" / "0.parquet", query)


def _race(harness: Harness, report: Report, shape: Shape) -> Dataset:
    dataset, engines = shape.dataset(harness, 100_000_000), [shape.engine(harness), shape.peer]
    for size in (1_000, 100_000):
        timings = harness.time_apply(dataset, moves(dataset, harness.rows(size)), engines)
        report.race(f"{shape.name} of 100M, {amount(size)}", timings)
    return dataset


def scd2(harness: Harness, report: Report) -> None:
    dataset, ours = _race(harness, report, SCD2), SCD2.engine(harness)

    # One key moves every day, in a commit that the timed changes then follow.
    batch, times = moves(dataset, harness.rows(1_000)), []
    [(busy_key,)] = duckdb.execute(f"select min(id) + 1 from {literal(batch)}").fetchall()
    busy = from_query(
        dataset.rows.with_stem(f"{dataset.rows.stem}-busy-{busy_key}"),
        f"""select * exclude (n) replace ('Street ' || n as address1),
                date '{LOADED}' + n::int as day
            from {literal(dataset.rows)}, range(1, {BUSY_KEY_VERSIONS}) r(n)
            where id = {busy_key}""",
    )
    for _ in range(harness.repeats):
        calm = ours.apply(batch, harness.fresh_copy(ours, dataset, batch), dataset.key)
        table = harness.fresh_copy(ours, dataset, batch)
        ours.run("apply", busy, "--into", table, "--effective-column", "day")
        settle(table)
        times.append((calm, ours.apply(batch, table, dataset.key)))
    without, beside = (median(runs).seconds for runs in zip(*times, strict=True))
    report.figure(
        "SCD2 1k, without and beside a key of 10,000 versions",
        f"{duration(without)} and {duration(beside)} ({beside / without:.2f}×)",
    )
    harness.forget(dataset)


def ledger(harness: Harness, report: Report) -> None:
    harness.forget(_race(harness, report, LEDGER))
