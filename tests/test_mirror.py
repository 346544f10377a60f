"""Follows the log of a real PostgreSQL."""

import datetime
import os
import random
import shutil
import subprocess
import time
from decimal import Decimal

import pytest
from databases import Database
from readers import delta_rs
from runners import wait_for

from scripts import postgres

BIG = "(select string_agg(md5(i::text), '') from generate_series(1, 500) i)"


class Mirror:
    def __init__(self, rowtide, database):
        self.rowtide, self.database, self.lake = rowtide, database, rowtide.folder / "lake"
        self.command = ["mirror", database.url, "--into", self.lake]

    def __call__(self, sql="", *options):
        """Catches up after some statements, and checks each table against its source."""
        self.database(sql)
        targets = self.rowtide(*self.command, "--once", *options)["targets"]
        for own in targets:
            assert self.is_true(own["target"]), own["target"]
        return {own["target"].removeprefix("public."): own for own in targets}

    def is_true(self, name):
        source = f"{self.database.url}#{name}"
        return (
            self.rowtide.run("diff", self.lake / name, source, "--exit-code", "--json").returncode
            == 0
        )

    def rows(self, name="t"):
        return sorted(
            tuple(row.values()) for row in delta_rs(self.lake / f"public.{name}").to_pylist()
        )

    def operation(self, name="t"):
        """Of the newest commit that is not upkeep."""
        commits = self.rowtide("history", self.lake / f"public.{name}")
        return next(own["operation"] for own in commits if own["operation"] != "OPTIMIZE")


@pytest.fixture
def mirror(rowtide, database):
    return Mirror(rowtide, database)


@pytest.mark.parametrize("identity", ["default", "full"])
def test_traps_10_and_12_a_key_changes_and_a_value_is_not_sent(mirror, database, identity):
    mirror(f"""create table t (id int primary key, op text, big text);
        alter table t replica identity {identity};
        alter table t alter big set storage external; insert into t values (5, 'd', {BIG})""")
    mirror(f"""update t set id = 10 where id = 5; update t set op = 'x';
        begin; insert into t values (1, 'a', {BIG}); update t set op = 'b' where id = 1;
        update t set id = 2 where id = 1; commit""")
    big = database(f"select {BIG}")
    assert mirror.rows() == [(2, "b", big), (10, "x", big)] and mirror.operation() == "APPLY"


def test_a_truncate_keeps_its_place_among_the_changes(mirror):
    mirror(
        """create table t (id int primary key); create table u (id int primary key);
        insert into t values (1)"""
    )
    mirror("begin; insert into t values (2); truncate t, u; insert into t values (3); commit")
    assert mirror.rows() == [(3,)] and mirror.operation() == "APPLY"


def test_trap_18_a_table_is_synced_when_its_columns_change(mirror):
    mirror(
        """create table t (id int primary key, v int, w text);
        insert into t values (1, 1, 'a'), (2, 2, 'b')"""
    )
    mirror("alter table t add n int default 11")
    assert mirror.rows() == [(1, 1, "a", 11), (2, 2, "b", 11)]
    mirror("update t set v = 3 where id = 1; alter table t drop w; update t set v = 4 where id = 2")
    mirror("alter table t alter v type numeric(6, 2) using v / 2.0")
    mirror("alter table t alter n type int using n + 1")
    assert mirror.rows() == [(1, Decimal("1.5"), 12), (2, 2, 12)]
    mirror("alter table t rename id to code; insert into t values (3, 3, 3)")
    mirror("drop table t; create table t (name text primary key); insert into t values ('new')")
    assert mirror.rows() == [("new",)]
    assert mirror("insert into t values ('more')")["t"]["commits"] == 1


def test_a_partitioned_table_is_one_table(mirror):
    mirror("""create table t (id int, part int, primary key (id, part)) partition by list (part);
        create table a partition of t for values in (1);
        create table b (part int not null, id int not null);
        alter table t attach partition b for values in (2);
        insert into t values (1, 1), (2, 2), (3, 1)""")
    assert list(mirror("update t set part = 2 where id = 1")) == ["t"]
    mirror("truncate a")
    assert mirror.rows() == [(1, 2), (2, 2)]
    mirror("drop table b")
    assert mirror.rows() == []


UTC = datetime.UTC
TYPES = {
    "boolean": ("true", True),
    "smallint": ("-32768", -32768),
    "bigint": ("9223372036854775807", 2**63 - 1),
    "real": ("0.25", 0.25),
    "double precision": ("1e-300", 1e-300),
    "numeric(38, 3)": ("-" + "9" * 35 + ".001", Decimal("-" + "9" * 35 + ".001")),
    "numeric(9, 6)": ("0.000012", Decimal("0.000012")),
    "numeric": ("1" * 50 + ".50", "1" * 50 + ".50"),
    "char(3)": ("é", "é  "),
    "bytea": ("\\x00ff", b"\0\xff"),
    "uuid": (uuid := "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", uuid),
    "json": ('{"b":1,  "a":2}', '{"b":1,  "a":2}'),
    "jsonb": ('{"b":1,"a":2}', '{"a": 2, "b": 1}'),
    "date": ("1999-12-31", datetime.date(1999, 12, 31)),
    "timestamp": (
        "1969-12-31 23:59:59.999999",
        datetime.datetime(1969, 12, 31, 23, 59, 59, 999999),
    ),
    "timestamptz": (
        "2024-01-01 01:00:00.5+01",
        datetime.datetime(2024, 1, 1, 0, 0, 0, 500000, UTC),
    ),
    "interval": ("1 year 2 hours", "1 year 02:00:00"),
    "inet": ("10.0.0.1", "10.0.0.1"),
    "mood": ("sad", "sad"),
    "pair": ("(,)", "(,)"),
    "day": ("2024-02-29", datetime.date(2024, 2, 29)),
    "int[]": ("{1,NULL}", [1, None]),
    "text[]": ('{"a,\\"b\\\\","NULL",NULL,""}', ['a,"b\\', "NULL", None, ""]),
    "bytea[]": ('{"\\\\x01"}', [b"\1"]),
    "numeric(4, 1)[]": ("{}", []),
}


def test_values_are_the_same_from_the_copy_and_from_the_log(mirror, database):
    columns = ", ".join(f"c{at} {own}" for at, own in enumerate(TYPES))
    values = ", ".join(f"'{text}'" for text, _ in TYPES.values())
    mirror(f"""alter database {database.name} set timezone = 'Asia/Kolkata';
        alter database {database.name} set datestyle = 'German';
        alter database {database.name} set bytea_output = escape;
        create type mood as enum ('sad'); create type pair as (a int, b int);
        create domain day as date;
        create table t (id int primary key, {columns}); insert into t values (1, {values})""")
    mirror(f"insert into t values (2, {values}); insert into t values (3)")
    expected = [value for _, value in TYPES.values()]
    assert mirror.rows() == [(1, *expected), (2, *expected), (3, *[None] * len(TYPES))]


def test_infinite_and_far_times_are_kept(rowtide, mirror):
    rows = "('infinity', '-infinity', 'NaN'), ('0044-03-15 BC', '12000-01-01', '-Infinity')"
    mirror(f"""create table t (id serial primary key, d date, at timestamptz, x float8);
        insert into t (d, at, x) values {rows}""")
    mirror(f"insert into t (d, at, x) values {rows}")
    lines = [own.split(",", 1)[1] for own in rowtide.lines(mirror.lake / "public.t").split()]
    assert lines == ["infinity,-infinity,NaN", "-0043-03-15,+12000-01-01T00:00:00Z,-inf"] * 2


def test_a_transaction_larger_than_memory_is_one_commit(mirror):
    mirror("create table t (id int primary key, v text)")
    done = mirror(
        "insert into t select i, repeat('x', 100) from generate_series(1, 100000) i",
        "--memory=8MiB",
    )
    assert (done["t"]["commits"], done["t"]["inserted"]) == (1, 100_000)


def test_a_table_can_be_added_left_out_and_added_again(mirror):
    mirror("create table t (id int primary key); create table u (id int primary key)", "--tables=t")
    mirror("insert into t values (1); insert into u values (1)")
    mirror("insert into t values (2); insert into u values (2)", "--tables=t")
    mirror("insert into u values (3)")
    assert mirror.rows("u") == [(1,), (2,), (3,)] and mirror.operation() == "APPLY"


def test_a_lost_slot_is_reported_and_mended_by_a_sync(rowtide, mirror, database):
    mirror("create table t (id int primary key); insert into t select generate_series(1, 9)")
    database.drop_slots()
    database("delete from t where id = 1")
    assert b"the slot was lost" in rowtide.run(*mirror.command, "--once").stderr
    [commit, _] = rowtide("history", mirror.lake / "public.t")
    assert (commit["operation"], commit["inserted"], commit["deleted"]) == ("SYNC", 0, 1)


def test_a_restored_table_is_synced(rowtide, mirror):
    mirror("create table t (id int primary key); insert into t values (1)")
    mirror("insert into t values (2)")
    rowtide("restore", mirror.lake / "public.t", "--to", "0")
    mirror("insert into t values (3)")
    assert mirror.rows() == [(1,), (2,), (3,)]


def test_the_set_up_is_checked_before_anything_is_published(rowtide, mirror, database):
    user = f"u{database.name}"
    database(f"""create user {user}; create table "no key" (id int);
        insert into "no key" values (1);
        create table t (id int primary key); alter table t replica identity nothing""")
    command = ["mirror", database.server.url(database.name, user), "--into", mirror.lake, "--once"]
    refusal = rowtide.refusal(*command)
    assert 'ALTER TABLE public."no key" ADD PRIMARY KEY' in refusal
    assert database('update "no key" set id = 2; select count(*) from pg_publication') == "0"
    database("\n".join(refusal.split("run:\n")[1].replace("(...)", "(id)").splitlines()))
    assert [own["inserted"] for own in rowtide(*command)["targets"]] == [1, 0]
    assert rowtide(*command[:-1], "--teardown")["removed"]
    left = f"select slot_name from pg_replication_slots where database = '{database.name}'"
    assert database(f"{left}; select pubname from pg_publication") == ""


def test_a_server_without_a_logical_log_is_refused(rowtide):
    with postgres.server(wal_level="replica") as server:
        own = Database(server, "shop")
        own("create table t (id int primary key)")
        assert "SET wal_level = logical" in rowtide.refusal(*Mirror(rowtide, own).command)


def test_trap_22_the_slot_advances_but_never_past_what_is_durable(mirror, database, pipeline):
    mirror("create table t (id int primary key); create table other (id int)", "--tables=t")
    runner = pipeline.launch(*mirror.command, "--tables=t")
    idle = database("insert into other values (1); select pg_current_wal_flush_lsn()")
    wait_for(lambda: database.confirmed(idle))

    state = mirror.lake / "public.t" / "_rowtide" / "state"
    state.rename(state.with_name("aside"))
    state.symlink_to(state)
    stuck = database("insert into t values (1); select pg_current_wal_flush_lsn()")
    wait_for(lambda: sum(own["message"] == "will try again" for own in runner.logs()) > 2)
    assert not database.confirmed(stuck)
    link = state.with_name("link")
    link.symlink_to("aside")
    link.replace(state)
    wait_for(lambda: database.confirmed(stuck))
    assert mirror.rows() == [(1,)]
    pipeline.stop(runner)


def test_a_pipeline_keeps_history_from_the_log(rowtide, database, pipeline):
    database(f"""create table t (id int primary key, n int, big text);
        alter table t alter big set storage external; insert into t values (1, 1, {BIG})""")
    first = f"""[source.s]\nkind = "postgres"\nurl = "{database.url}"\ntable = "t"
        [target.revisions]\ninto = "revisions"\nshape = "revisions"\n"""
    query = "select id, c.n + length(c.big) as n, r.rev as revision"
    query += " from changes c join revisions r using (id)"
    ledger = f'[target.ledger]\ninto = "ledger"\nshape = "ledger"\ntransform = "{query}"\n'
    for text, sql in [
        (first, "select 1"),
        (first + ledger, "update t set n = 2; update t set n = 3"),
        (first + ledger, f"update t set n = 4, big = {BIG}"),
        (first + ledger, "begin; update t set n = 5; update t set n = 4; commit"),
    ]:
        pipeline.file.write_text(text)
        database(sql)
        rowtide("run", pipeline.file, "--once")
    assert delta_rs(pipeline.folder / "revisions").drop("big").drop("op").sort_by("rev")[
        "n"
    ].to_pylist() == [
        1,
        2,
        3,
        4,
        5,
        4,
    ]
    postings = [
        own
        for own in delta_rs(pipeline.folder / "ledger").sort_by("rev").to_pylist()
        if own["record_count"] > 0
    ]
    assert [(own["n"] - 16_000, own["revision"]) for own in postings] == [
        (3, 3),
        (4, 4),
        (5, 5),
        (4, 6),
    ]


def test_it_is_true_under_pgbench_with_kills_and_restarts(rowtide, pipeline):
    draw = random.Random(int(os.environ.get("ROWTIDE_TEST_SEEDS", "1")))
    with postgres.server(fsync="off") as server:
        database = Database(server, "bank")
        mirror = Mirror(rowtide, database)
        subprocess.run(server.pgbench("bank", "-iq"), check=True, capture_output=True)
        database("alter table pgbench_history add id bigserial primary key")
        runner = pipeline.launch(*mirror.command)
        for _ in range(int(os.environ.get("ROWTIDE_TEST_KILLS", "12"))):
            command = server.pgbench("bank", "-n", "-c2", "-T60", "-R400")
            with subprocess.Popen(
                command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            ) as load:
                time.sleep(draw.uniform(0.1, 1.2))
                assert runner.poll() is None, runner.logs()[-1]
                if draw.random() < 0.6:
                    runner.kill()
                    runner = pipeline.launch(*mirror.command)
                else:
                    server.stop(draw.choice(["fast", "immediate"]))
                    server.start()
                load.kill()
        names = [f"public.pgbench_{own}" for own in ("accounts", "branches", "tellers", "history")]
        wait_for(lambda: all(map(mirror.is_true, names)))
        assert mirror.operation("pgbench_history") == "APPLY"
        pipeline.stop(runner)


def test_a_folder_from_a_backup_is_synced(mirror, tmp_path):
    mirror("create table t (id int primary key); insert into t values (1)")
    shutil.copytree(mirror.lake, tmp_path / "backup")
    mirror("insert into t values (2)")
    shutil.rmtree(mirror.lake)
    (tmp_path / "backup").rename(mirror.lake)
    mirror("insert into t values (3)")
    assert mirror.rows() == [(1,), (2,), (3,)]


PARTED = """create table t (id int primary key, v int) partition by range (id);
    create table p1 partition of t for values from (0) to (10); insert into t values (1, 1), (2,
        2)"""
SECOND = "table p2 partition of t for values from (10) to (20)"


@pytest.mark.parametrize(
    "change",
    [
        """alter table t detach partition p1; update p1 set v = 9;
        alter table t attach partition p1 for values from (0) to (10)""",
        f"create {SECOND}; insert into t values (3, 3), (11, 1); drop table p2",
        "alter table t drop constraint t_pkey, add primary key (v, id); delete from t where id = 1",
    ],
)
def test_what_leaves_the_partitions_as_they_were_is_noticed(mirror, change):
    mirror(PARTED)
    mirror(change)
    mirror("insert into t values (4, 4)")
    assert mirror.operation() == "APPLY"


def test_a_new_key_ends_the_old_ones_changes(mirror):
    mirror(
        "create table t (id int primary key, v int not null); insert into t values (1, 1), (2, 2)"
    )
    mirror("alter table t drop constraint t_pkey, add primary key (v); delete from t where id = 1")
    assert mirror.rows() == [(2, 2)]


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        (f"{PARTED}; create unlogged {SECOND}", "p2 SET LOGGED"),
        ("create table t (a int, g int generated always as (a) stored primary key)", "generated"),
    ],
)
def test_what_the_log_lacks_is_refused(rowtide, mirror, database, sql, words):
    database(sql)
    assert words in rowtide.refusal(*mirror.command, "--once")


@pytest.mark.parametrize(("kind", "value"), [("e[]", "{a}"), ("d", "a"), ("c", "(a)")])
def test_a_label_is_renamed_within_another_type(mirror, kind, value):
    mirror(f"""create type e as enum ('a'); create domain d as e; create type c as (member d);
        create table t (id int primary key, v {kind}); insert into t values (1, '{value}')""")
    assert mirror("alter type e rename value 'a' to 'b'")["t"]["updated"] == 1


@pytest.mark.parametrize(
    "change",
    [
        """alter type e rename value 'a' to 'x'; alter type e rename value 'b' to 'a';
        alter type e rename value 'x' to 'b'""",
        "alter type c add attribute n int",
    ],
)
def test_a_type_spells_its_values_anew(mirror, change):
    mirror("""create type e as enum ('a', 'b'); create type c as (member e);
        create table t (id int primary key, v c); insert into t values (1, '(a)')""")
    assert mirror(change)["t"]["updated"] == 1


def test_a_change_that_does_not_fit_can_be_passed(rowtide, mirror, database):
    mirror("create table t (id int primary key, a int[]); insert into t values (1, '{1}')")
    table = mirror.lake / "public.t"
    database("insert into t values (2, '{{1},{2}}'); update t set a = '{2}' where id = 2")
    assert "--reset-positions" in rowtide.refusal(*mirror.command, "--once")
    rowtide("alter", table, "--reset-positions")
    mirror()
    database("insert into t values (3, '{{1},{2}}')")
    rowtide("load", database.table("t"), "--into", table, "--overwrite", "--column-type=a=string")
    mirror("update t set id = 4 where id = 3")
    assert mirror.rows() == [(1, "{1}"), (2, "{2}"), (4, "{{1},{2}}")]


def test_the_other_tables_go_on_when_one_is_dropped(mirror, database, pipeline):
    mirror("create table t (id int primary key); create table u (id int primary key)")
    runner = pipeline.launch(*mirror.command)
    database("drop table u")
    wait_for(lambda: any(own.get("table") == "public.u" for own in runner.logs()))
    database("insert into t values (1)")
    wait_for(lambda: mirror.is_true("public.t"))
    pipeline.stop(runner)


def test_a_publication_that_loses_its_table_is_mended(mirror, database, pipeline):
    mirror("create table t (id int primary key)")
    runner = pipeline.launch(*mirror.command)
    database("insert into t values (1)")
    wait_for(lambda: mirror.is_true("public.t"))
    name = database("select pubname from pg_publication")
    database(f"alter publication {name} drop table t; insert into t values (2)")
    wait_for(lambda: mirror.is_true("public.t"))
    pipeline.stop(runner)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("set (publish = 'insert')", None),
        ("set (publish = 'insert')", "set (publish = 'insert, update, delete, truncate')"),
        ("set table t where (id > 1)", None),
        ("drop table t", "add table t"),
    ],
)
def test_what_an_altered_publication_left_out_is_made_up(mirror, database, before, after):
    mirror("create table t (id int primary key); insert into t values (1), (2), (3)")
    alter = f"alter publication {database('select pubname from pg_publication')}"
    mirror(f"{alter} {before}; delete from t where id = 1; {f'{alter} {after}' if after else ''}")
    mirror("delete from t where id = 2")
    assert mirror.rows() == [(3,)] and mirror.operation() == "APPLY"


@pytest.mark.parametrize(
    "theirs",
    [
        "create publication theirs for table t",
        "select pg_create_logical_replication_slot('theirs', 'pgoutput')",
    ],
)
def test_another_programs_slot_is_left_alone(rowtide, mirror, database, theirs):
    database(f"create table t (id int primary key); {theirs}")
    for action in ("--once", "--teardown"):
        refusal = rowtide.refusal(*mirror.command, "--slot=theirs", action)
        assert "another program's" in refusal
    database(refusal.splitlines()[-1])
    mirror("insert into t values (1)", "--slot=theirs")


def test_a_server_that_was_set_back_is_synced_with(rowtide, tmp_path):
    with postgres.server() as server:
        mirror = Mirror(rowtide, Database(server, "shop"))
        mirror("create table t (id int primary key); insert into t values (1)")
        server.stop("fast")
        subprocess.run(["cp", "-a", server.data, tmp_path / "then"], check=True)
        server.start()
        mirror("insert into t select generate_series(2, 5000)")
        server.stop("fast")
        shutil.rmtree(server.data)
        subprocess.run(["cp", "-a", tmp_path / "then", server.data], check=True)
        server.start()
        mirror("insert into t values (0)")
        assert mirror.rows() == [(0,), (1,)]


def test_a_generated_column_never_makes_the_sources_updates_fail(mirror, database, rowtide):
    database("""create table t (id int primary key, n int, g int generated always as (n) stored);
        alter table t replica identity full; insert into t values (1, 1)""")
    done = rowtide.run(*mirror.command, "--once")
    assert done.returncode == 0 or b"REPLICA IDENTITY DEFAULT" in done.stderr
    assert database("update t set n = 2 returning g") == "2"


def test_the_servers_settings_do_not_reach_a_mirror(mirror, database):
    database(f"""alter database {database.name} set idle_session_timeout = '100ms';
        create table t (id int primary key, c regclass); insert into t values (1, 't')""")
    for sql in ("", "insert into t values (2, 't')"):
        database(sql)
        mirror.rowtide(*mirror.command, "--once")
    assert mirror.rows() == [(1, "public.t"), (2, "public.t")]
