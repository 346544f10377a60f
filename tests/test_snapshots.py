"""Snapshots of real data, and groups that are replaced while another engine reads."""

import csv
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
from readers import READERS, delta_rs, rows


def test_sp500_synced_in_order(rowtide, table, real_data):
    first, *later = sorted(real_data("sp500").iterdir())
    versions = {first: rowtide("load", first, "--into", table, "--key", "Symbol")["version"]}
    for file in later:
        options = []
        if file.stem == "2024-12-08":
            assert "--rename Company=Security" in rowtide.refusal("sync", file, "--into", table)
            options = ["--rename", "Company=Security"]
        versions[file] = rowtide("sync", file, "--into", table, *options)["version"]

    assert len(versions) == 32
    for file, version in versions.items():
        with file.open(encoding="utf-8", newline="") as opened:
            expected = list(csv.reader(opened))[1:]
        stored = [row.values() for row in delta_rs(table, version).to_pylist()]
        texts = [["" if value is None else str(value) for value in row] for row in stored]
        assert sorted(texts) == sorted(expected), file.name


def test_parquet_dictionaries_and_decimals_compare_by_value(rowtide, table, tmp_path):
    def snapshot(name, changed, **options):
        ids = range(5000)
        kinds = [None, "", "short", "a text that is too long for a view"]
        rows = {
            "id": ids,
            "kind": [kinds[(n + (n in changed)) % 4] for n in ids],
            "price": pa.array([Decimal(n - 9) / 100 if n % 7 else None for n in ids], money),
        }
        pq.write_table(pa.table(rows), tmp_path / name, row_group_size=500, **options)
        return tmp_path / name

    money, changed = pa.decimal128(12, 2), {0, 1, 2, 3, 4999}
    plain = snapshot("plain.parquet", set(), use_dictionary=False)
    compact = snapshot("compact.parquet", changed, store_decimal_as_integer=True)
    rowtide("load", plain, "--into", table, "--key", "id")
    for counts in (
        rowtide("diff", plain, compact, "--key", "id"),
        rowtide("sync", compact, "--into", table),
    ):
        assert (counts["updated"], counts["unchanged"]) == (5, 4995)
    assert rows(delta_rs(table)) == rows(pq.read_table(compact))


def test_a_reader_never_sees_a_group_missing_doubled_or_mixed(rowtide, table):
    def document(name, revision):
        """Its revision tells how many pages it has."""
        pages = range(1 + revision % 5)
        return " ".join(f"{name},{revision},{page}" for page in pages)

    header, names = "doc,revision,page ", ["a", "b", "c"]
    rowtide.load(header + " ".join(document(name, 0) for name in names), table)
    inputs = [rowtide.file(header + document(names[n % 3], n)) for n in range(1, 61)]

    def replace(file):
        return rowtide("replace", file, "--into", table, "--by", "doc")

    versions_seen = set()
    with ThreadPoolExecutor(4) as writers:
        writes = [writers.submit(replace, file) for file in inputs]
        while not all(write.done() for write in writes):
            groups = defaultdict(list)
            for row in sorted(delta_rs(table).to_pylist(), key=lambda row: row["page"]):
                groups[row["doc"]].append(f"{row['doc']},{row['revision']},{row['page']}")
            revisions = {name: int(lines[0].split(",")[1]) for name, lines in groups.items()}
            whole = {name: document(name, revisions[name]).split() for name in names}
            assert groups == whole
            versions_seen.add(tuple(sorted(revisions.items())))
    assert all(write.result()["changed"] for write in writes)
    assert len(versions_seen) > 1


def test_engines_read_clones_promotions_and_restores(rowtide, table):
    copy = table.with_name("copy")
    rowtide.load("id,p,v 1,x,a 2,x,b 3,y,c", table, "--key", "id", "--partition-by", "p")
    rowtide.apply("op,id d,1", table)
    rowtide("clone", table, "--into", copy)
    rowtide.apply("id,v 3,new", copy)
    rowtide("promote", copy, "--into", table)
    promoted = rows(pa.table({"id": [2, 3], "p": ["x", "y"], "v": ["b", "new"]}))
    for read in READERS:
        assert rows(read(copy)) == rows(read(table)) == promoted, read

    rowtide("drop", copy, "--yes")
    rowtide("restore", table, "--to", "0")
    rowtide("vacuum", table, "--retain", "0")
    for read in READERS:
        assert rows(read(table)) == rows(
            pa.table({"id": [1, 2, 3], "p": list("xxy"), "v": list("abc")})
        )
