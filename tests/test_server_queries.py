"""What a client can ask of `serve`, and the forms in which values travel."""

import datetime as dt
import random
from decimal import Decimal

import psycopg
import pyarrow as pa
import pytest
from servers import refused, rows

VALUES = {
    "boolean": [True, False],
    "smallint": [-32768, 7],
    "integer": [2147483647, 0],
    "bigint": [-(2**63), 5],
    "real": [1.5, float("inf")],
    "double precision": [0.1, -1e300],
    "numeric(20,4)": [Decimal("-1234567890123456.0001"), Decimal("0.0000")],
    "text": ['it\'s; -- \\N "ü"\t\n,', ""],
    "bytea": [b"\x00\xff\\", b""],
    "date": [dt.date(1, 1, 1), dt.date(2027, 2, 28)],
    "timestamp": [dt.datetime(1999, 12, 31, 23, 59, 59, 999999), dt.datetime(2500, 1, 1)],
    "timestamptz": [dt.datetime(2027, 1, 2, 3, 4, 5, 6, dt.UTC)] * 2,
    "bigint[]": [[1, None, 3], []],
    "text[]": [['a "b"', "NULL", "{", None], [""]],
}
COLUMNS = ", ".join(f"c{at} {kind}" for at, kind in enumerate(VALUES))
ROWS = [(at, *row) for at, row in enumerate(zip(*VALUES.values(), strict=True))]
ROWS.append((2, *[None] * len(VALUES)))


@pytest.mark.parametrize("placeholder", ["%t", "%b"])
def test_values_come_back_as_they_were_bound(lake, placeholder):
    client = lake.serve().client()
    client.execute(f"create table every (id int primary key, {COLUMNS})")
    insert = f"insert into every values ({', '.join([placeholder] * len(ROWS[0]))})"
    client.cursor().executemany(insert, ROWS)
    for binary in [False, True]:
        assert client.execute("select * from every order by id", binary=binary).fetchall() == ROWS
    for at, values in enumerate(VALUES.values()):
        if not isinstance(values[0], list):
            query = f"select min(id) from every where c{at} = {placeholder}"
            assert rows(client, query, values[:1]) == "0", values


@pytest.mark.parametrize("options", ["text", "csv, header", "csv, delimiter ';'", "binary"])
def test_copy_is_postgresqls_own_format(lake, database, options):
    def copy(source, target, table):
        with (
            source.cursor().copy(f"copy every to stdout (format {options})") as out,
            target.cursor().copy(f"copy {table} from stdin (format {options})") as into,
        ):
            data = b"".join(map(bytes, out))
            for at in range(0, len(data), 7):
                into.write(data[at : at + 7])

    client = lake.serve().client()
    with psycopg.connect(database.url, autocommit=True, options="-c timezone=Asia/Tokyo") as real:
        for own, table in [(real, "every"), (real, "back"), (client, "every")]:
            own.execute(f"create table {table} (id int primary key, {COLUMNS})")
        insert = f"insert into every values ({', '.join(['%s'] * len(ROWS[0]))})"
        real.cursor().executemany(insert, ROWS)
        copy(real, client, "every")
        copy(client, real, "back")
        assert client.execute("select * from every order by id").fetchall() == ROWS
        assert real.execute("select * from back order by id").fetchall() == ROWS


def test_a_bad_copy_changes_nothing(lake):
    client = lake.serve().client()
    for data, code in [("4\td\nx\te\n", "22P02"), ("4\td\n5\n", "22P04"), (b"4\t\xff\n", "22P02")]:
        with refused(code), client.cursor().copy("copy t from stdin") as into:
            into.write(data)
    with pytest.raises(ZeroDivisionError), client.cursor().copy("copy t from stdin") as into:
        into.write("4\td\n")
        raise ZeroDivisionError
    assert rows(client) == "1,a 2,b 3,c"


def test_each_statement_sees_other_processes_commits(lake, rowtide):
    client = lake.serve().connect()
    for number in range(8):
        rowtide.apply(f"id,v 1,v{number}", lake.folder / "t")
        assert rows(client, "select v from t where id = %s", [1]) == f"v{number}"
    rowtide.load("id 1", lake.folder / "sales.new", "--key", "id")
    assert rows(client, "select * from sales.new") == "1"
    assert rowtide.run("drop", lake.folder / "t", "--yes").returncode == 0
    rowtide.load("id,w 1,again", lake.folder / "t", "--key", "id")
    assert rows(client, "select * from t where id = 1") == "1,again"
    assert rowtide.run("drop", lake.folder / "t", "--yes").returncode == 0
    with refused("42P01"):
        rows(client)


@pytest.mark.parametrize("memory", ["1GiB", "700KiB", "1KiB"])
def test_lookups_and_scans_agree_with_a_model(lake, rowtide, memory):
    chance, table = random.Random(9), lake.folder / "big"
    model = {(key // 4, f"k{key % 4}"): key for key in range(40_000)}

    def arrow(keys):
        a, b = zip(*keys, strict=True)
        return pa.table({"a": a, "b": b, "v": [model[own] for own in keys]})

    rowtide.load(arrow(list(model)), table, "--key", "a,b")
    client = lake.serve("--memory", memory).client()
    for turn in range(12):
        for _ in range(60):
            a, b = chance.randrange(-2, 300) * 33, f"k{chance.randrange(5)}"
            found = rows(client, "select v from big where b = %s and a = %s", [b, a])
            assert found == str(model.get((a, b), ""))
        for low in (0, 0, 39_900):
            found = [(a, v) for (a, _), v in model.items() if v >= low]
            sums = f"{len(found)},{sum(a for a, _ in found)},{sum(v for _, v in found)}"
            query = "select count(b), sum(a), sum(v) from big where v >= %s"
            assert rows(client, query, [low]) == sums
        changed = {(chance.randrange(300) * 33, f"k{chance.randrange(5)}") for _ in range(200)}
        model.update(dict.fromkeys(changed, -turn))
        rowtide.apply(arrow(changed), table)
        gone = chance.randrange(300) * 33
        client.execute("delete from big where a = %s", [gone])
        model = {key: value for key, value in model.items() if key[0] != gone}
        if turn % 5 == 4:
            rowtide("optimize", table, "--purge-deleted")


def test_lookups_mean_what_the_planner_does(lake):
    client = lake.serve().client()

    def answer(query):
        try:
            cursor = client.execute(query)
            return cursor.fetchall(), [(own.name, own.type_code) for own in cursor.description]
        except psycopg.Error as error:
            return error.sqlstate

    conditions = ["id = 2", "2 = t.id", "id = '2'", "id = 2.0", "id = 2.5", "id = null", "id = -2"]
    conditions += ["id = 2 and id = 3", "id = 2 and v = 'x'", "id = 'x'", f"id = {2**64}"]
    conditions += ["id = 2::smallint", "id = 2.6::int", "(id = 2)", "ID = 2", "x.id = 2"]
    for condition in conditions:
        for columns in ["*", "v, id", "t.v as w", "v, v", "nothing", "count(*)"]:
            query = f"select {columns} from t where {condition}"
            assert answer(query) == answer(f"{query} and true limit 9"), query


def test_rows_are_streamed(lake):
    client = lake.serve().connect()
    endless = "select * from generate_series(1, 1000000000000)"
    with client.cursor("named") as cursor:
        cursor.execute(endless)
        assert len(cursor.fetchmany(10_000)) == 10_000
        assert rows(client, "select count(*) from t") == "3"
        assert cursor.fetchone() == (10_001,)
    stream = client.cursor().stream(endless)
    assert next(stream) == (1,)
    stream.close()
    client.rollback()
    assert rows(client, "select v from t where id = any(%s)", [[1, 3, 9]]) == "a c"


def test_commands_say_what_they_did(lake):
    client = lake.serve().client()
    for command, status in [
        ("insert into t values (4, 'd'), (1, 'a')", "INSERT 0 2"),
        ("update t set v = 'a' where id < 3", "UPDATE 2"),
        ("update t set id = 9 where id = 4", "UPDATE 1"),
        ("delete from t where id > 2", "DELETE 2"),
        (
            "merge into t using (select 5 id, 'e' v) s on false when not matched then insert *",
            "MERGE 1",
        ),
        ("create temp table p as select * from t", "SELECT 3"),
        ("set application_name = 'x'", "SET"),
        ("", None),
    ]:
        assert client.execute(command).statusmessage == status
    named = client.execute("select 1, count(*), max(v) as Top, max(v) as Top from t")
    assert [own.name for own in named.description][:2] == ["?column?", "count"]


def test_errors_have_postgresqls_codes(lake):
    client = lake.serve().client()
    for code, command in [
        ("42601", "selec 1"),
        ("42P01", "select * from nothing"),
        ("42703", "select nothing from t"),
        ("42883", "select nothing(1)"),
        ("22012", "select id / 0 from t"),
        ("22P02", "select v::int from t"),
        ("22003", f"select id + {2**63 - 1} from t"),
        ("23502", "insert into t values (null, 'x')"),
        ("23505", "update t set id = 1 where id = 2"),
        ("42P07", "create table t (id int)"),
        ("42P16", "create table u (a int primary key, b int primary key)"),
        ("0A000", "create index on t (v)"),
        ("0A000", "set timezone = 'Asia/Tokyo'"),
    ]:
        with refused(code):
            client.execute(command)
    assert rows(client) == "1,a 2,b 3,c"


@pytest.mark.parametrize("placeholder", ["%t", "%b"])
def test_a_numeric_parameter_is_a_decimal_however_it_is_written(lake, placeholder):
    client = lake.serve().client()
    for divisor in map(Decimal, ["2", "-2.0", "2E+3", "1E-7", "-2.5E-1", "12.5E+1"]):
        query = f"select 7 / {placeholder}, {placeholder} from t where id = {placeholder}"
        found = client.execute(query, [divisor, divisor, Decimal(1)]).fetchall()
        assert found == [(7 / divisor, divisor)]


def test_a_parameter_has_the_type_that_it_is_cast_to(lake):
    connection = lake.serve().client().pgconn
    connection.prepare(b"s", b"select $1::numeric from t where id = any($2::bigint[])")
    described = connection.describe_prepared(b"s")
    assert [described.param_type(at) for at in (0, 1)] == [1700, 1016]


def test_rows_are_ordered_by_the_names_that_they_show(lake):
    client = lake.serve().client()
    query = "select id / 2, count(*) from t group by 1 order by count desc"
    assert client.execute(query).fetchall() == [(1, 2), (0, 1)]
    twice = client.execute('select 1 as "Total", 2 as "Total" order by total')
    assert [own.name for own in twice.description] == ["Total", "Total"]


def test_a_cursor_goes_with_the_work_that_it_has_seen(lake):
    client = lake.serve().client()
    declare = "declare {} cursor with hold for select id from t order by id desc"
    client.execute(declare.format("kept"))
    client.execute(f"begin; insert into t values (9, 'x'); {declare.format('undone')}; rollback")
    client.execute(f"begin; {declare.format('early')}; savepoint s; {declare.format('late')}")
    client.execute("rollback to s; declare plain cursor for select 1; commit; begin")
    client.execute("declare plain cursor for select 2; commit")
    assert [rows(client, f"fetch {name}") for name in ("kept", "early")] == ["3", "3"]
    for name in ("undone", "late", "plain"):
        with refused("34000"):
            client.execute(f"fetch {name}")
