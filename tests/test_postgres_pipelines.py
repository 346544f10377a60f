"""Runs pipelines whose targets are in a real PostgreSQL."""

import os
import random
import subprocess
import time

import pytest
from databases import Database
from runners import FOLDER, land, wait_for

from scripts.postgres import program

FAMILY = """create table parent (id int primary key, v int);
    create table child (id int primary key, parent int not null references parent)"""


def target(name, into, *lines):
    return "\n".join([f"[target.{name}]", f'into = "{into}"', *lines, ""])


def adopt(rowtide, database, *names):
    for name in names:
        rowtide("adopt", database.table(name), "--key=id")


@pytest.fixture
def family(rowtide, database, pipeline):
    """A folder of snapshots for each of two tables, of which the child comes first."""
    database(FAMILY)
    adopt(rowtide, database, "parent", "child")
    text = ""
    for name in ("child", "parent"):
        (pipeline.folder / name).mkdir()
        text += f'[source.{name}]\nkind = "folder"\npath = "{name}"\nmode = "sync"\n'
        text += 'settle = "0s"\nallow_mass_delete = true\n'
        text += target(name, database.table(name), f'from = "{name}"')
    pipeline.file.write_text(text)
    return lambda name, file, rows: land(pipeline.folder / name / f"{file}.csv", rows)


def test_parents_come_first_and_go_last_in_one_commit(rowtide, database, pipeline, family):
    database("""create table seen (n serial, what text, commit bigint default txid_current());
        create function note() returns trigger language plpgsql as $$ begin
            insert into seen (what) values (tg_op || ':' || tg_table_name); return coalesce(new,
                old); end $$;
        create trigger note before insert or update or delete on parent for each row execute
            function note();
        create trigger note before insert or update or delete on child for each row execute
            function note()""")
    for file, parents, children in [(1, "1,0", "10,1 11,1"), (2, "2,0", "11,2 12,2")]:
        database("truncate seen")
        family("parent", file, f"id,v {parents}")
        family("child", file, f"id,parent {children}")
        rowtide("run", pipeline.file, "--once")
    assert (database.rows("table parent"), database.rows("table child")) == ("2,0", "11,2 12,2")
    order = "DELETE:child DELETE:parent INSERT:parent UPDATE:child INSERT:child"
    assert database("select what from seen order by n").split() == order.split()
    assert database("select count(distinct commit) from seen") == "1"


def test_a_child_waits_for_its_parent(rowtide, database, pipeline, family):
    family("child", 1, "id,parent 10,1")
    assert "child_parent_fkey" in rowtide.refusal("run", pipeline.file, "--once")
    runner = pipeline.start()
    wait_for(lambda: any(own["message"] == "will try again" for own in runner.logs()))
    family("parent", 1, "id,v 1,0")
    wait_for(lambda: database("table child") == "10|1")
    assert [(own["commits"], own["files_set_aside"]) for own in pipeline.stop(runner)] == [
        (1, 0)
    ] * 2


def test_a_file_that_breaks_a_constraint_is_set_aside(rowtide, database, pipeline):
    database("create table t (id int primary key, v int check (v > 0))")
    adopt(rowtide, database, "t")
    second = target("u", database.table("u"), 'key = ["id"]')
    pipeline.file.write_text(FOLDER + 'settle = "0s"\n' + target("t", database.table("t")) + second)
    for name, rows in enumerate(["1,1", "2,0", "3,3"]):
        pipeline.land(f"{name}.csv", f"id,v {rows}")
        time.sleep(0.02)
    rowtide.run("run", pipeline.file, "--once")
    assert database.rows("table t") == database.rows("table u") == "1,1 3,3"
    assert "t_v_check" in next(pipeline.incoming.glob("_rejected/*/_reason.t.txt")).read_text()


def test_a_table_outside_waits_for_the_commit_that_it_joins(rowtide, database, pipeline):
    key, join = 'key = ["id"]', 'transform = "select id, a.v from changes join a using (id)"'
    a, b = (target(name, database.table(name), key) for name in "ab")
    source, lake = FOLDER + 'settle = "0s"\n', target("lake", "lake", key, join)
    pipeline.land("1.csv", "id,v 1,5")
    pipeline.file.write_text(source + a + lake + b)
    assert "move it below" in rowtide.refusal("run", pipeline.file, "--once")
    pipeline.file.write_text(source + a + b + lake)
    rowtide("run", pipeline.file, "--once")
    assert rowtide.lines(pipeline.folder / "lake") == "1,5"
    assert "drop the table" in rowtide.refusal("run", pipeline.file, "--full-refresh=a")


def test_postings_hold_generated_keys_whenever_it_is_killed(rowtide, database, pipeline):
    database("""create table kinds (sk serial, kind text); insert into kinds (kind) values ('a'),
        ('b');
        create table revisions (revision int generated always as identity (start 100) primary key,
            id int, kind text, n int, rev int, op text, changed_at timestamptz);
        create table ledger (id int, kind int, n int, revision int not null references revisions,
            rev int, record_count int, changed_at timestamptz)""")
    shapes = {"revisions": ["--shape=revisions"], "ledger": ["--shape=ledger", "--measures=n"]}
    for name, options in shapes.items():
        rowtide("adopt", database.table(name), "--key=id", "--yes", *options)
    query = """transform = '''select c.id, k.sk as kind, c.n, r.revision
        from changes c join revisions r using (id) join kinds k on k.kind = c.kind'''"""
    pipeline.file.write_text(
        f'{FOLDER}settle = "0s"\nbatch_inputs = 2\n[lookup]\nkinds = "{database.table("kinds")}"\n'
        + target("revisions", database.table("revisions"))
        + target("ledger", database.table("ledger"), query)
        + target("current", database.table("current"), 'key = ["id"]', query)
    )
    draw, state = random.Random(int(os.environ.get("ROWTIDE_TEST_SEEDS", "1"))), {}
    apart = """select count(*) from (select id, sum(n) n, sum(record_count) live from ledger group
        by id) l
        full join current c using (id) where l.live is null or (l.live,
            l.n) <> ((c.id is not null)::int, coalesce(c.n, 0))"""
    for step in range(24):
        key, kind = draw.randint(1, 3), draw.choice("ab")
        if key in state and draw.random() < 0.4:
            rows, state[key] = f"op,id,n u,{key},{step}", (state[key][0], step)
        else:
            rows, state[key] = f"op,id,kind,n u,{key},b,-1 u,{key},{kind},{step}", (kind, step)
        pipeline.land(f"{step}.csv", rows)
        time.sleep(0.01)
        if step == 0:
            rowtide("run", pipeline.file, "--once")
        elif step % 3 == 0:
            runner = pipeline.start()
            time.sleep(draw.uniform(0, 0.3))
            runner.kill()
            assert database(apart) == "0"
    assert not any(
        own["files_set_aside"] for own in rowtide("run", pipeline.file, "--once")["targets"]
    )
    expected = " ".join(
        f"{key},{' ab'.index(kind)},{n}" for key, (kind, n) in sorted(state.items())
    )
    assert (database.rows("select id, kind, n from current"), database(apart)) == (expected, "0")
    posted = database.rows("select revision, id, n from ledger where record_count = 1")
    assert posted == database.rows("select revision, id, n from revisions")


def test_tied_tables_follow_a_log_through_kills_and_alters(rowtide, database, pipeline):
    source = Database(database.server, f"source_{database.name}")
    for own in (source, database):
        own(FAMILY)
    adopt(rowtide, database, "parent", "child")
    script = pipeline.folder / "script"
    script.write_text("""\\set n random(1, 20)
        begin; delete from child where id = :n; delete from parent where id % 100 = :n;
        insert into parent values (txid_current() * 100 + :n, 0);
        insert into child values (:n, txid_current() * 100 + :n); commit;""")
    text = ""
    for name in ("child", "parent"):
        text += f'[source.{name}]\nkind = "postgres"\nurl = "{source.url}"\ntable = "{name}"\n'
        text += target(name, database.table(name), f'from = "{name}"')
    pipeline.file.write_text(text)
    draw, logs = random.Random(1), []
    command = source.server.pgbench(source.name, "-n", "-T120", "-R300", "-f", script)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as load:
        for step in range(5):
            runner = pipeline.start()
            wait_for(
                lambda runner=runner: (
                    sum(own["message"] == "committed" for own in runner.logs()) > 2
                )
            )
            source(f"alter table {draw.choice(['parent', 'child'])} add c{step} int default {step}")
            time.sleep(draw.uniform(0.2, 0.8))
            runner.kill()
            logs += runner.logs()
        load.kill()
    source("truncate parent, child; insert into parent values (1); insert into child values (1, 1)")
    rowtide("run", pipeline.file, "--once")
    source.drop_slots()
    assert not [own for own in logs if "foreign key" in own.get("error", "")]
    for name in ("parent", "child"):
        assert database.rows(f"table {name}") == source.rows(f"table {name}")


def test_a_target_can_join_another_table_of_the_same_log(rowtide, database, pipeline):
    database(f"{FAMILY}; insert into parent values (1, 7); insert into child values (1, 1)")
    text = ""
    for name in ("parent", "child"):
        text += f'[source.{name}]\nkind = "postgres"\nurl = "{database.url}"\ntable = "{name}"\n'
    join = 'transform = "select c.id, p.v from changes c join parent p on p.id = c.parent"'
    text += target("parent", "parent", 'from = "parent"') + target(
        "child", "child", 'from = "child"', join
    )
    pipeline.file.write_text(text)
    for sql in ("", "insert into parent values (2, 8); insert into child values (2, 2)"):
        database(sql)
        rowtide("run", pipeline.file, "--once")
    assert rowtide.lines(pipeline.folder / "child") == "1,7 2,8"


def test_queries_of_one_database_see_it_at_one_moment(rowtide, database, pipeline):
    source = Database(database.server, f"source_{database.name}")
    for own in (source, database):
        own(FAMILY)
    adopt(rowtide, database, "parent", "child")
    source("insert into parent values (1); insert into child values (1, 1)")
    queries = {"parent": "select parent.* from parent, pg_advisory_lock(1)", "child": "child"}
    text = ""
    for name, query in queries.items():
        text += f'[source.{name}]\nkind = "query"\nurl = "{source.url}"\ntable = "{query}"\n'
        text += target(name, database.table(name), f'from = "{name}"')
    pipeline.file.write_text(text)
    with source.session() as other:
        print("select 'held' from pg_advisory_lock(1);", file=other.stdin, flush=True)
        assert other.stdout.readline() == "held\n"
        runner = pipeline.start("--once")
        wait_for(lambda: source("select count(*) from pg_locks where not granted") != "0")
        other.communicate("insert into parent values (2); insert into child values (2, 2);")
    assert runner.wait() == 0
    assert (database.rows("table parent"), database.rows("table child")) == ("1,", "1,1")


@pytest.fixture
def replica(rowtide, database, pipeline):
    """Gives the tables of some SQL to two databases, and makes the second follow the first."""
    other = Database(database.server, f"{database.name}_replica")

    def follow(sql, *names, key="id"):
        database(sql)
        other(sql)
        text = ""
        for name in names:
            rowtide("adopt", other.table(name), "--key", key, "--yes")
            text += (
                f'[source.{name}]\nkind = "postgres"\nurl = "{database.url}"\ntable = "{name}"\n'
            )
            text += target(name, other.table(name), f'from = "{name}"')
        pipeline.file.write_text(text)

    def catch_up(sql, *names):
        database(sql)
        rowtide("run", pipeline.file, "--once")
        for name in names:
            assert other.rows(f"table {name}") == database.rows(f"table {name}")

    other.follow, other.catch_up = follow, catch_up
    return other


def test_source_and_targets_can_be_on_one_server(replica):
    replica.follow(
        "create table a (id int primary key); create table b (like a including all)", "a", "b"
    )
    replica.catch_up("insert into a values (1); insert into b values (1)", "a", "b")
    replica.catch_up("insert into a values (2); alter table b add v int default 7", "a", "b")


def test_a_database_from_a_backup_is_synced(replica):
    replica.follow("create table t (id int primary key)", "t")
    replica.catch_up("insert into t values (1)", "t")
    backup = subprocess.check_output([program("pg_dump"), "--clean", replica.url], text=True)
    replica.catch_up("insert into t values (2)", "t")
    replica(backup)
    replica.catch_up("insert into t values (3)", "t")


def test_another_replica_identity_stops_a_target_that_needs_old_rows(database, pipeline, replica):
    sql = """create table t (id int primary key, code int unique);
        alter table t replica identity full"""
    replica.follow(sql, "t", key="code")
    replica.catch_up("insert into t values (1, 1), (2, 2)", "t")
    runner = pipeline.start()
    wait_for(lambda: any(own["message"] == "connected" for own in runner.logs()))
    database("alter table t replica identity default; update t set code = 5 where id = 1")
    assert runner.wait(120) == 2 and replica.rows("table t") == "1,1 2,2"
    replica.catch_up("alter table t replica identity full", "t")


@pytest.mark.parametrize("code", ["int", "int unique deferrable"])
def test_a_key_that_two_rows_can_have_at_once_is_refused(rowtide, pipeline, replica, code):
    sql = f"create table t (id int primary key, code {code}); alter table t replica identity full"
    replica.follow(sql, "t", key="code")
    assert "unique index" in rowtide.refusal("run", pipeline.file, "--once")


def test_no_cascade_comes_by_way_of_another_table(rowtide, database, pipeline, replica):
    sql = "create table p (id int primary key); create table k (id int primary key)"
    replica.follow(sql, "p", "k")
    replica.catch_up("insert into p values (1); insert into k values (1)", "p", "k")
    replica("""create table between_them (id int primary key references p on delete cascade);
        insert into between_them values (1);
        alter table k add foreign key (id) references between_them on delete cascade""")
    database("delete from p")
    assert "cascade" in rowtide.refusal("run", pipeline.file, "--once")
    assert replica.rows("table k") == "1"


def test_a_key_can_change_its_spelling(replica):
    replica.follow("create extension citext; create table t (id citext primary key)", "t")
    replica.catch_up("insert into t values ('Bob')", "t")
    replica.catch_up("update t set id = 'bob'", "t")


def test_a_unique_value_moves_if_its_constraint_can_wait(rowtide, database, pipeline, replica):
    replica.follow("create table t (id int primary key, email text unique)", "t")
    replica.catch_up("insert into t values (1, 'a'), (2, 'b')", "t")
    database("update t set email = 'c' where id = 2; update t set email = 'b' where id = 1")
    assert "`t_email_key` DEFERRABLE" in rowtide.refusal("run", pipeline.file, "--once")
    replica("alter table t drop constraint t_email_key, add unique (email) deferrable")
    replica.catch_up("", "t")


@pytest.mark.parametrize(
    "change",
    [
        "update p set id = 2",
        "update p set code = 'old'; insert into p values (2, 'a'); insert into k values (2, 'a')",
    ],
)
def test_no_cascade_reaches_a_row_that_is_to_stay(rowtide, database, pipeline, replica, change):
    replica.follow(
        """create table p (id int primary key, code text unique);
            create table k (id int primary key,
        code text references p (code) on delete cascade on update cascade)""",
        "p",
        "k",
    )
    replica.catch_up(
        "insert into p values (1, 'a'), (9, 'z'); insert into k values (1, 'a'), (9, 'z')"
    )
    replica.catch_up("delete from p where id = 9", "p", "k")
    database(change)
    assert "NO ACTION" in rowtide.refusal("run", pipeline.file, "--once")
    assert replica.rows("table k") == "1,a"
    replica("alter table k drop constraint k_code_fkey, add foreign key (code) references p (code)")
    replica.catch_up("", "p", "k")


@pytest.mark.parametrize("bad", ["id,p a,9", "id,p Bob,1 bob,1"])
def test_a_file_that_only_the_commit_would_refuse_is_set_aside(rowtide, database, pipeline, bad):
    database("""create extension citext; create table p (id int primary key);
        insert into p values (1);
        create table t (id citext primary key, p int references p deferrable initially deferred)""")
    adopt(rowtide, database, "t")
    rowtide.refusal("apply", rowtide.file(bad), "--into", database.table("t"), "--dry-run")
    pipeline.file.write_text(FOLDER + 'settle = "0s"\n' + target("t", database.table("t")))
    pipeline.land("1.csv", bad)
    pipeline.land("2.csv", "id,p good,1")
    ran = rowtide.run("run", pipeline.file, "--once")
    assert b"Set 1 file aside" in ran.stderr and database.rows("table t") == "good,1"
