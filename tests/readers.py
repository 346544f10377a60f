"""Other engines' readers of Delta tables, and a way to compare what they give."""

import datetime
import decimal

import chdb
import deltalake
import polars as pl
import pyarrow as pa


def delta_rs(table, version=None, where="true", **options):
    opened = deltalake.DeltaTable(table, version=version, **options)
    result = (
        deltalake.QueryBuilder().register("t", opened).execute(f"select * from t where {where}")
    )
    return pa.table(result.read_all())


def polars(table, version=None, where="true"):
    return pl.scan_delta(table, version=version).filter(pl.sql_expr(where)).collect().to_arrow()


def clickhouse(table, version=None, where="true"):
    settings = f"delta_lake_snapshot_version = {-1 if version is None else version}"
    query = f"select * from deltaLakeLocal('{table}') where {where} settings {settings}"
    return chdb.query(query, "ArrowTable")


READERS = [delta_rs, polars, clickhouse]


def _plain(value):
    """A value in a form that does not depend on the engine's choice of Arrow type."""
    match value:
        case dict():
            return {name: _plain(member) for name, member in value.items()}
        case list() | tuple():
            return [_plain(item) for item in value]
        case datetime.datetime(tzinfo=zone) if zone:
            return value.astimezone(datetime.UTC).replace(tzinfo=None)
        case decimal.Decimal():
            return value.normalize(decimal.Context(prec=38))
        case _:
            return value


def rows(table):
    """The rows of an Arrow table, in no order of rows or columns."""
    return sorted(repr(sorted(_plain(row).items())) for row in table.to_pylist())
