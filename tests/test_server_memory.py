"""What `serve` keeps in memory, and that it stays within `--memory`."""

import pyarrow as pa
from servers import rows

ROWS = 30_000


def make(lake, rowtide, name):
    ids = range(ROWS)
    values = pa.table({"id": ids, "v": [f"the value of row {own}" for own in ids]})
    rowtide.load(values, lake.folder / name, "--key", "id")
    return lake.folder / name


def look_up(client, table, times=150):
    for key in range(0, ROWS, ROWS // times):
        found = rows(client, f"select v from {table} where id = %s", [key])
        assert found == f"the value of row {key}"


def used(client):
    return int(rows(client, "show memory_used"))


def blank(files):
    """Whatever is read from them afterwards is wrong, but they are still there."""
    for file in files:
        with file.open("r+b") as opened:
            opened.write(bytes(file.stat().st_size))
    return len(files)


def test_a_hot_table_is_read_from_memory_and_refreshed_by_the_change(lake, rowtide):
    table = make(lake, rowtide, "big")
    client = lake.serve().client()
    for _ in range(4):
        look_up(client, "big")
        assert rows(client, "select sum(id), max(length(v)) from big") == f"{sum(range(ROWS))},22"
    old, before = [*table.glob("*.parquet"), *table.glob("_rowtide/index/*.run")], used(client)
    rowtide.apply(pa.table({"id": [7, ROWS], "v": ["changed", "new"]}), table)

    assert blank(old) == 2
    look_up(client, "big")
    assert rows(client, "select v from big where id = 7") == "changed"
    assert rows(client, "select sum(id) from big where v like '%n%'") == str(7 + ROWS)
    assert ROWS * 40 < before <= used(client) < before + 100_000


def test_tables_give_way_to_stay_within_the_memory(lake, rowtide):
    names = [f"t{number}" for number in range(12)]
    make(lake, rowtide, names[0])
    for name in names[1:]:
        rowtide("clone", lake.folder / names[0], "--into", lake.folder / name)

    for memory in (60_000, 3_000_000):
        client = lake.serve("--memory", memory).client()
        for name in names:
            look_up(client, name)
            assert 0 < used(client) <= memory
        assert used(client) > memory / 3
        client.execute("update t0 set v = v || '' where id = 1")
        assert len(rows(client, "select name from rowtide_tables").split()) > len(names)
        assert used(client) <= memory
