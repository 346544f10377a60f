"""Writes tables of a real PostgreSQL."""

import json
import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from runners import wait_for
from test_mirror import TYPES

SHAPES = {
    "current": [],
    "scd2": ["--shape=scd2", "--open-end=4000-12-31", "--current-flag=now", "--track=a"],
    "ledger": ["--shape=ledger", "--measures=a", "--surrogate-key=sk"],
    "revisions": ["--shape=revisions"],
}


@pytest.fixture
def adopted(rowtide, database):
    """Runs some SQL, and adopts its table `t`."""

    def adopt(sql, *options):
        database(sql)
        rowtide("adopt", database.table("t"), "--yes", *(options or ["--key=id"]))
        return database.table("t")

    return adopt


def counts(summary):
    return summary["inserted"], summary["updated"], summary["deleted"], summary["unchanged"]


def outcome(done):
    """Without the version, which a Delta table's upkeep also advances."""
    return done.returncode, {**json.loads(done.stdout or "{}"), "version": None}


def random_write(draw, step):
    """A command, its rows and its options. Part of the key can be NULL."""
    keys = [f"{group},{part}" for group in (1, 2, 3) for part in ("x", "y", "")]
    dated = [f"--effective-at=2024-02-{step + 1:02}"]

    def values():
        return f"{draw.randint(1, 3)},{draw.choice(['p', 'q', ''])}"

    kind = draw.choice(["apply", "partial", "sequenced", "sync", "replace", "where"])
    if kind in ("sync", "replace", "where"):
        chosen = draw.sample(keys[:3] if kind == "where" else keys, draw.randint(1, 3))
        rows = " ".join(["g,p,a,b", *(f"{key},{values()}" for key in chosen)])
        options = {"sync": ["--allow-mass-delete"], "replace": ["--by=g"], "where": ["--where=g=1"]}
        return "sync" if kind == "sync" else "replace", rows, options[kind], dated
    changes = [(draw.choice("iuud"), draw.choice(keys)) for _ in range(draw.randint(1, 6))]
    if kind == "partial":
        rows = [f"{op},{key},{draw.randint(1, 3)}" for op, key in changes]
        return "apply", " ".join(["op,g,p,a", *rows]), [], dated
    rows = [f"{op},{key},{values()},{draw.randint(0, 9) + 3 * step}" for op, key in changes]
    order = "--sequence-by=seq" if kind == "sequenced" else "--exclude=seq"
    return "apply", " ".join(["op,g,p,a,b,seq", *rows]), [order], dated


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("seed", range(int(os.environ.get("ROWTIDE_TEST_SEEDS", "1"))))
def test_any_writes_give_the_rows_of_a_delta_table(rowtide, database, table, shape, seed):
    draw, tables = random.Random(f"{shape}{seed}"), [table, database.table("t")]
    first = [] if shape == "current" else ["--effective-at=2024-01-01"]
    for own in tables:
        rowtide.load("g,p,a,b 1,x,1,p 2,,1,q", own, "--key=g,p", *SHAPES[shape], *first)
    for step in range(20):
        command, rows, options, dated = random_write(draw, step)
        options, file = [*options, *(dated if first else []), "--json"], rowtide.file(rows)
        for _ in range(draw.choice([1, 1, 2])):
            delta, postgres = (
                rowtide.run(command, file, "--into", own, *options) for own in tables
            )
            assert outcome(delta) == outcome(postgres), (rows, postgres.stderr)
    rowtide("load", tables[1], "--into", table.with_name("copy"), "--op-column=none")
    assert rowtide.lines(table.with_name("copy")) == rowtide.lines(table)
    assert rowtide("check", tables[1])["problems"] == []


def test_a_load_makes_the_table_and_can_be_retried(rowtide, database):
    table, rows = (
        database.table('odd "name"; --'),
        "id,x';--,at 1,1.50,2024-01-01 1,1.50,2024-01-01",
    )
    assert rowtide.load(rows, table, "--key=id", "--dry-run")["version"] is None
    assert database("select count(*) from pg_tables where schemaname !~ '^(pg|inf)'") == "0"
    assert counts(rowtide.load(rows, table, "--key=id")) == (1, 0, 0, 0)
    assert not rowtide.load(rows, table, "--key=id")["changed"]
    assert database.rows('table "odd ""name""; --"') == "1,1.50,2024-01-01"
    other = rowtide.file("id,x';--,at 1,2.50,2024-01-01")
    assert "--overwrite" in rowtide.refusal("load", other, "--into", table, "--key=id")
    twice = rowtide.file("id,v 1,a 1,b")
    assert "line 2 and" in rowtide.refusal("load", twice, "--into", database.table("u"), "--key=id")
    assert "63 bytes" in rowtide.refusal("load", other, "--into", database.table("n" * 64))


def test_a_table_without_a_key_has_its_groups_replaced(rowtide, database):
    table = database.table("pages")
    rowtide.load("doc,text 1,a 1,a 2,b", table)
    assert not rowtide.load("doc,text 1,a 1,a 2,b", table)["changed"]
    database("alter table pages add origin text default 'scan'")
    done = rowtide("replace", rowtide.file("doc,text 1,a 1,c"), "--into", table, "--by=doc")
    assert counts(done) == (1, 0, 1, 1)
    assert database.rows("table pages") == "1,a,scan 1,c,scan 2,b,scan"


def test_every_type_arrives_exactly_and_then_counts_as_unchanged(rowtide, database, adopted):
    columns = ", ".join(f"c{at} {own}" for at, own in enumerate(TYPES))
    values = ", ".join(f"'{text}'" for text, _ in TYPES.values())
    table = adopted(f"""create type mood as enum ('sad'); create type pair as (a int, b int);
        create domain day as date; create table t (id int primary key, {columns});
        create table s (like t); insert into s values (1, {values}); insert into s values (2);
        alter table s add d date, add at timestamp, add n numeric(38, 10), add k numeric(9, 0);
        alter table t add d date, add at timestamp, add n numeric(38, 10), add k numeric(9, 0);
        insert into s (id, d, at, n, k) values (3, 'infinity', '-infinity', 0.0000000001, 0),
            (4, '0044-03-15 BC', '12000-01-01', -9999999999999999999999999999.9999999999, 1e8)""")
    for expected in [(4, 0, 0, 0), (0, 0, 0, 4)]:
        assert counts(rowtide("sync", database.table("s"), "--into", table)) == expected
    database("update s set id = id % 4 + 1")
    assert counts(rowtide("sync", database.table("s"), "--into", table)) == (0, 4, 0, 0)
    assert database.rows("table t") == database.rows("table s")


@pytest.mark.parametrize(
    ("own", "good", "stored", "bad"),
    [
        ("varchar(3)", "äöü", "äöü", "abcd"),
        ("char(3)", "a", "a  ", "abcd"),
        ("uuid", "A" * 32, "aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa", "no"),
        ("jsonb", '"{""a"":1}"', '{"a": 1}', "{"),
        ("mood", "sad", "sad", "glad"),
        ("numeric", "1e3", "1000", "x"),
        ("numeric(50, 1)", "1", "1.0", "1.25"),
        ("numeric(5, 1)", "1", "1.0", "1.25"),
        ("timestamp(0)", "2024-01-01T00:00:01", "2024-01-01 00:00:01", "2024-01-01T00:00:00.5"),
        ("time(0)", "1:02", "01:02:00", "01:02:00.5"),
        ("varchar(1)[]", '"[""a""]"', "{a}", '"[""ab""]"'),
    ],
)
def test_no_value_is_changed_to_fit(rowtide, database, adopted, own, good, stored, bad):
    table = adopted(f"create type mood as enum ('sad'); create table t (id int, v {own})")
    assert counts(rowtide.apply(f"id,v 1,{good}", table)) == (1, 0, 0, 0)
    assert not rowtide.apply(f"id,v 1,{good}", table)["changed"]
    file = rowtide.file(f"id,v 2,{good} 3,{bad}")
    assert "line 3: column `v`" in rowtide.refusal("apply", file, "--into", table)
    assert rowtide("apply", file, "--into", table, "--rejects", f"{file}.bad")["rejected"] == 1
    assert database("select concat(v, '.') from t") == f"{stored}.\n{stored}."


@pytest.mark.parametrize(
    ("own", "key"), [("uuid", "B" * 32), ("float8", "-0.5"), ("char(4)", "a"), ("bytea", "0001")]
)
def test_keys_of_any_type_find_their_rows(rowtide, database, adopted, own, key):
    table = adopted(f"create table t (id {own} primary key, v int)")
    rowtide.apply(f"id,v {key},1", table)
    assert counts(rowtide.apply(f"id,v {key},2", table)) == (0, 1, 0, 0)
    assert database("select v from t") == "2"


def test_defaults_and_identities_are_the_databases_business(rowtide, database, adopted):
    table = adopted("""create table t (n int generated always as identity, id int unique, v int,
        note text default 'new', must int not null default 7,
            twice int generated always as (2 * v) stored)""")
    rowtide.apply("id,v 1,1", table)
    rowtide.apply("id,v,note 2,2,", table)
    rowtide.apply("id,v 2,3", table)
    assert database.rows("table t") == "1,1,1,new,7,2 2,2,3,,7,6"
    file = rowtide.file("id,n 3,9")
    assert "database's to fill" in rowtide.refusal("apply", file, "--into", table, "--add-columns")
    rowtide.apply("id,more 1,x", table, "--add-columns")
    assert database.rows("select id, more from t") == "1,x 2,"


def test_an_adopted_dimension_numbers_its_own_versions(rowtide, database):
    database("""create table t (sk serial primary key, id int, city text, since date, until date);
        insert into t (id, city, since, until) values (1, 'Oslo', '2020-01-01', '4000-12-31');
        create table facts (sk int references t on delete cascade); insert into facts values (1)""")
    table = database.table("t")
    adopt = ["adopt", table, "--key=id", "--shape=scd2", "--valid-from=since", "--valid-to=until"]
    assert "rowtide adopt" in rowtide.refusal("apply", rowtide.file("id 1"), "--into", table)
    assert "--open-end 4000-12-31" in rowtide.refusal(*adopt, "--yes")
    assert "create index" in rowtide.refusal(*adopt, "--open-end=4000-12-31")
    assert rowtide(*adopt, "--open-end=4000-12-31", "--yes")["rows"] == 1
    rowtide.apply("id,city 1,Rome", table, "--effective-at=2024-01-01")
    assert (
        database.rows("table t") == "1,1,Oslo,2020-01-01,2024-01-01 2,1,Rome,2024-01-01,4000-12-31"
    )
    assert database("table facts") == "1"
    database("update t set until = '2025-01-01' where sk = 1")
    assert "overlap" in rowtide.run("check", table).stdout.decode()


@pytest.mark.parametrize(("rows", "fault"), [("(1), (1)", "id=1 has 2 rows"), ("(null)", "no key")])
def test_a_key_that_does_not_tell_rows_apart_is_not_adopted(rowtide, database, rows, fault):
    database(f"create table t (id int); insert into t values {rows}")
    assert fault in rowtide.refusal("adopt", database.table("t"), "--key=id", "--yes")
    assert database("select to_regnamespace('rowtide')") == ""


def test_an_update_stays_one_and_sets_only_what_changes(rowtide, database, adopted):
    table = adopted("""create table t (id int primary key, v int, w int, boss int references t);
        create table child (id int references t on delete cascade);
        insert into t values (1, 1, 1), (2, 2, 2); insert into child values (1), (2);
        create function refuse() returns trigger language plpgsql as 'begin raise ''no''; end';
        create trigger no before update of w, id on t for each row execute function refuse()""")
    rowtide.apply("id,v,w,boss 1,5,1,4 4,4,4,3 3,3,3,", table)
    assert database.rows("table child") == "1 2"
    assert rowtide.load("id,v,w,boss 1,6,1,", table, "--overwrite")["changed"]
    assert (database.rows("table t"), database.rows("table child")) == ("1,6,1,", "1")


def test_rows_and_position_commit_together_or_not_at_all(rowtide, database, adopted):
    table = adopted("create table t (id int primary key, v int check (v > 0), mail text unique)")
    bad, stream = rowtide.file("id,v 1,1 2,0"), ["--stream=s", "--position=1"]
    for options in (["--dry-run"], stream):
        assert "t_v_check" in rowtide.refusal("apply", bad, "--into", table, *options)
    assert (database("table t"), rowtide("info", table)["streams"]) == ("", {})
    rowtide.apply("id,v,mail 1,1,a", table, *stream)
    assert rowtide.apply("id,v 1,2", table, *stream)["replayed"]
    rowtide("alter", table, "--reset-position=s")
    rowtide.apply("op,id,v,mail i,0,1,a d,1,,", table, *stream)
    assert database.rows("table t") == "0,1,a"


def test_a_row_moves_between_partitions(rowtide, database, adopted):
    table = adopted("""create table t (id int, zone text) partition by list (zone);
        create table eu partition of t for values in ('EU'); create table us partition of t default;
        create index on t (id); insert into t values (1, 'EU'), (2, 'US'), (3, 'EU'), (4, 'US')""")
    assert counts(rowtide("sync", rowtide.file("id,zone 1,US 2,US 3,EU"), "--into", table)) == (
        0,
        1,
        1,
        2,
    )
    assert (database.rows("table eu"), database.rows("table us")) == ("3,EU", "1,US 2,US")


def test_positions_follow_a_rename_and_a_dump_but_not_a_new_table(rowtide, database, adopted):
    table, order = adopted("create table t (id int primary key, v int)"), "--sequence-by=at"
    rowtide.apply("id,v,at 1,1,5", table, order)
    dump = subprocess.check_output(["pg_dump", "--clean", database.url], text=True)
    database(f"{dump}; alter table public.t rename to u")
    assert rowtide.apply("id,v,at 1,2,4", database.table("u"), order)["stale"] == 1
    database("alter table u alter id type bigint")
    late = rowtide.file("id,v,at 1,2,4")
    assert "--reset-key-positions" in rowtide.refusal(
        "apply", late, "--into", database.table("u"), order
    )
    table = adopted("drop table u; create table t (id int primary key, v int)")
    assert rowtide.apply("id,v,at 1,2,4", table, order)["inserted"] == 1
    assert database("select count(*) from rowtide.changes") == "1"
    database("update rowtide.tables set format = 2")
    assert "upgrade" in rowtide.refusal("info", table)


@pytest.mark.parametrize("sql", ["update t set w = 9", "insert into t values (2, 0, 9)"])
def test_another_writers_change_is_waited_for_and_kept(rowtide, database, adopted, sql):
    table = adopted(
        "create table t (id int primary key, v int, w int); insert into t values (1, 0, 9 - 1)"
    )
    key = 1 if sql.startswith("update") else 2
    with database.session() as other, ThreadPoolExecutor() as pool:
        print(f"begin; {sql}; select 'begun';", file=other.stdin, flush=True)
        assert other.stdout.readline() == "begun\n"
        write = pool.submit(rowtide.apply, f"id,v {key},5", table)
        wait_for(lambda: database("select count(*) from pg_locks where not granted") != "0")
        other.communicate("commit;")
        assert counts(write.result()) == (0, 1, 0, 0)
    assert database.rows(f"select * from t where id = {key}") == f"{key},5,9"


def test_writers_that_race_never_double_a_key(rowtide, database):
    table = database.table("t")
    rowtide.load("id,v 0,0", table, "--key=id", "--shape=revisions")
    files = [rowtide.file(f"id,v 1,{value}") for value in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda file: rowtide("apply", file, "--into", table), files))
    assert database("select count(distinct rev), max(rev) from t where id = 1") == "8|8"


def test_more_than_memory_is_written_with_the_documented_grants(rowtide, database, adopted):
    user = f"writer_{database.name}"
    adopted("create table t as select i id, md5(i::text) v from generate_series(1, 150000) i")
    database(f"""create user {user} password 'hunter2'; grant usage on schema rowtide to {user};
        grant select, insert, update, delete on all tables in schema rowtide to {user};
        grant select, insert, update, delete on t to {user}""")
    table = database.server.url(database.name, f"{user}:hunter2") + "#t"
    query = "select i id, md5((i - i % 2)::text) v from generate_series(1001, 151000) i"
    done = rowtide("sync", database.table(query), "--into", table, "--memory=16MiB")
    assert counts(done) == (1000, 74500, 1000, 74500)
    assert database(f"select count(*) from t full join ({query}) q using (id, v)") == "150000"
    for command in (["export", table], ["vacuum", table], ["apply", "-", "--into", f"{table}@1"]):
        assert "hunter2" not in rowtide.refusal(*command)
    assert "hunter2" not in database("table rowtide.tables")


@pytest.mark.parametrize(
    ("kind", "stored", "other"),
    [("citext", "Bob", "bob"), ("numeric", "1", "1.0"), ("text collate loose", "a", "A")],
)
def test_two_spellings_of_a_key_are_refused(rowtide, database, adopted, kind, stored, other):
    table = adopted(f"""create extension citext;
        create collation loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        create table t (id {kind} primary key, v int); insert into t values ('{stored}', 1)""")
    for rows in [f"d,{other}, i,{stored},1", f"u,{other},2", f"u,{stored},2 d,{other},"]:
        assert "takes both" in rowtide.refusal(
            "apply", rowtide.file(f"op,id,v {rows}"), "--into", table
        )
    assert database.rows("table t") == f"{stored},1"
    rowtide.apply(f"op,id,v d,{stored}, i,{other},2", table)
    assert database.rows("table t") == f"{other},2"


@pytest.mark.parametrize("kind", ["d", "char(70000)", "bpchar"])
def test_a_key_of_a_rare_type_finds_its_row(rowtide, database, adopted, kind):
    table = adopted(f"""create type e as enum ('a'); create domain d as e;
        create table t (id {kind} primary key, v int); insert into t values ('a', 1)""")
    assert rowtide.apply("id,v a,2", table)["updated"] == 1
    assert database.rows("select v from t") == "2"


def test_a_sync_does_not_cascade_within_its_table(rowtide, database, adopted):
    table = adopted("""create table t (id int primary key, up int references t on delete cascade);
        insert into t values (1, null), (2, 1), (3, 2)""")
    assert "cascade" in rowtide.refusal("sync", rowtide.file("id,up 2,1 3,2 4,"), "--into", table)
    rowtide("sync", rowtide.file("id,up 2, 3,2"), "--into", table)
    assert database.rows("table t") == "2, 3,2"


def test_rows_that_a_write_cannot_see_or_place_are_refused(rowtide, database, adopted):
    table, file = adopted("create table t (id int primary key)"), rowtide.file("id 1")
    database("""create function skip() returns trigger language plpgsql as 'begin return null; end';
        create trigger skip before insert on t for each row execute function skip()""")
    assert "0 of 1" in rowtide.refusal("apply", file, "--into", table)
    database("drop trigger skip on t; create table heir () inherits (t)")
    assert "inherit" in rowtide.refusal("apply", file, "--into", table)
    user = database.name
    database(f"""drop table heir; create role {user} login; grant usage on schema rowtide to {user};
        grant all on all tables in schema rowtide, public to {user};
        alter table t enable row level security""")
    limited = f"{database.server.url(database.name, user)}#t"
    assert "security" in rowtide.refusal("apply", rowtide.file("op,id d,1"), "--into", limited)


def test_a_load_that_comes_again_mends_what_others_did(rowtide, database):
    table, file = database.table("t"), rowtide.file("id,v 1,a 2,b")
    rowtide("load", file, "--into", table, "--key=id", "--shape=scd2")
    for sql in ["", "delete from t where id = 2", "update t set v = 'x'"]:
        database(sql)
        assert rowtide("load", file, "--into", table, "--overwrite")["changed"] == bool(sql)
        assert database.rows("select id, v from t") == "1,a 2,b"


def test_defaults_and_queries_go_by_the_databases_zone(rowtide, database, adopted):
    late = "'2024-01-01 20:00+00'::timestamptz"
    table = adopted(f"""alter database {database.name} set timezone = 'Asia/Tokyo';
        create table t (id int primary key, day date default {late}::date, at timestamptz)""")
    rowtide.apply("id,at 1,2024-01-01T20:00:00Z", table)
    assert database.rows(f"select day, at = {late} from t") == "2024-01-02,t"
    rowtide("load", database.table("select at::date from t"), "--into", rowtide.folder / "days")
    assert rowtide.lines(rowtide.folder / "days") == "2024-01-02"


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        ("money", "1.230", "1.239"),
        ('"char"', "a", "abc"),
        ("name", "x" * 63, "x" * 64),
        ("time", "10:00:00.1234560", "10:00:00.1234567"),
        ("time", "10:00", "10:00+05"),
        ("interval", "-00:00:00.000001", "00:00:00.0000004"),
    ],
)
def test_what_a_type_would_drop_as_it_reads_is_refused(rowtide, adopted, kind, good, bad):
    table = adopted(f"create table t (id int primary key, v {kind})")
    assert rowtide.apply(f"id,v 1,{good}", table)["inserted"] == 1
    assert "does not fit" in rowtide.refusal(
        "apply", rowtide.file(f"id,v 1,{bad}"), "--into", table
    )


def test_names_and_urls_mean_what_they_seem_to(rowtide, database, adopted):
    table = adopted("""create schema sales; create table t (id int,
        day int) partition by range (day);
        create table rest partition of t default""")
    assert rowtide.apply("id,day 1,1", table)["inserted"] == 1
    rowtide.load("id 1", database.table("Sales.u"), "--key=id")
    assert database.rows("table sales.u") == "1"
    file = rowtide.file("id 1")
    assert "quotes" in rowtide.refusal("load", file, "--into", database.table('"U"'))
    secret = table.replace("@", ":hunter2@")
    for command in [
        ["info", "t", secret],
        ["export", "t", "-o", secret],
        ["sql", "", "--table", secret],
    ]:
        assert "hunter2" not in rowtide.refusal(*command)
