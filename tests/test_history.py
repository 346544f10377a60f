"""Tables with history, on real data and beside other engines."""

import csv
import datetime

import deltalake
import duckdb
import pyarrow as pa
import pytest
from readers import READERS, delta_rs, rows


@pytest.mark.parametrize("shape", ["scd2", "ledger", "revisions"])
def test_sp500_comes_back_at_each_date(rowtide, table, real_data, shape):
    first, *later = files = sorted(real_data("sp500").iterdir())
    design = ["--key", "Symbol", "--shape", shape]
    rowtide("load", first, "--into", table, *design, "--effective-at", first.stem)
    for file in later:
        options = ["--rename", "Company=Security"] if file.stem == "2024-12-08" else []
        rowtide("sync", file, "--into", table, "--effective-at", file.stem, *options)

    assert len(files) == 32
    for file in files:
        exported = rowtide.run("export", table, "--valid-at", file.stem).stdout.decode()
        expected = file.read_text(encoding="utf-8")
        given, wanted = (sorted(csv.reader(own.splitlines()[1:])) for own in (exported, expected))
        assert given == wanted, file.name
    assert rowtide("check", table)["problems"] == []


def test_other_engines_sum_a_ledger(rowtide, table):
    design = ["--key", "id", "--shape", "ledger", "--measures", "amount", "--partition-by", "team"]
    rowtide.load("id,team,amount 1,a,1.50 2,a,2.25 3,b,4.00", table, *design)
    rowtide.apply("op,id,team,amount u,1,b,8.00 d,3,, u,1,b,16.00", table)
    for read in READERS:
        sums = duckdb.from_arrow(read(table)).aggregate("team, sum(record_count), sum(amount)")
        assert sorted(sums.fetchall()) == [("a", 1, 2.25), ("b", 1, 16)], read


def test_a_dimension_is_shared_with_another_writer(rowtide, table):
    def version(sk, key, since, until):
        start, end = (datetime.datetime(year, 1, 1) for year in (since, until))
        return {"sk": sk, "id": key, "city": "Oslo", "valid_from": start, "valid_to": end}

    schema = pa.Table.from_pylist([version(0, 0, 1, 1)]).schema
    schema = schema.set(0, pa.field("sk", pa.int32(), nullable=False))
    deltalake.write_deltalake(table, pa.Table.from_pylist([version(40, 1, 2020, 4000)], schema))
    shape = ["--shape", "scd2", "--open-end", "4000-01-01", "--surrogate-key", "sk"]
    rowtide("adopt", table, "--key", "id", *shape, "--yes")
    rowtide.apply("op,id d,1", table, "--effective-at", "2021-01-01")
    foreign = pa.Table.from_pylist([version(70, 2, 2020, 4000)], schema)
    deltalake.write_deltalake(table, foreign, mode="append")
    rowtide.apply("id,city 1,Oslo 2,Oslo", table, "--effective-at", "2022-01-01")

    expected = [version(40, 1, 2020, 2021), version(70, 2, 2020, 4000), version(71, 1, 2022, 4000)]
    assert rows(delta_rs(table)) == rows(pa.Table.from_pylist(expected))

    second_open_row = pa.Table.from_pylist([version(72, 2, 2023, 4000)], schema)
    deltalake.write_deltalake(table, second_open_row, mode="append")
    assert b"id=2 has an overlap" in rowtide.run("check", table).stdout
    rowtide.apply("id,city 2,Rome", table, "--effective-at", "2024-01-01")
    assert rowtide("check", table)["problems"] == []


def test_other_engines_read_the_short_texts_of_history(rowtide, table):
    def people(ids, street):
        texts = [None if own % 7 == 0 else f"{own} {street}" * (own % 3) for own in ids]
        return pa.table({"id": ids, "address": texts})

    first, moved = people(range(3000), "Öst"), people(range(0, 3000, 2), "Road")
    rowtide.load(first, table, "--key", "id", "--shape", "scd2")
    rowtide.apply(moved, table)
    expected = {tuple(own.values()) for own in first.to_pylist() + moved.to_pylist()}
    for read in READERS:
        found = read(table).select(["id", "address"]).to_pylist()
        assert {tuple(own.values()) for own in found} == expected, read
        assert len(found) == len(expected), read
