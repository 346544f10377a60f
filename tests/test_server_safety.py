"""Whom `serve` lets in, what it keeps from them, and its limits."""

import signal
import threading

import psycopg
import pytest
from databases import certify
from runners import wait_for
from servers import PASSWORD, refused, rows

FIRST = "1,a 2,b 3,c"
ENDLESS = "generate_series(1, 1000000000000)"
RUNAWAYS = [
    f"select sum(value % 7) from {ENDLESS}",
    "select count(*) from range(300000) a, range(300000) b where a.value * b.value % 7 = 9",
    "select sum(a.value % b.value) from range(300000) a, range(1, 300000) b",
    "select count(*) from range(900000) a join range(900000) b"
    " on a.value % 2 = b.value % 2 and a.value * b.value % 7 = 9",
    "with recursive r(n) as (select 1 union all select n from r) select count(*) from r",
    f"delete from t where id = (select min(value % 7) from {ENDLESS})",
]


def test_a_wrong_password_is_refused(lake):
    lake.serve()
    for user, password in [("rowtide", "wrong"), ("nobody", PASSWORD), ("rowtide", "")]:
        with pytest.raises(psycopg.OperationalError, match="password"):
            lake.connect(user, password)
    assert rows(lake.client()) == FIRST
    assert not any(word in str(lake.server.logs()) for word in [PASSWORD, "wrong"])


def test_a_password_is_made_if_none_is_given(lake, rowtide, monkeypatch):
    monkeypatch.setenv("ROWTIDE_PASSWORD", "")
    assert "empty" in rowtide.refusal("serve", lake.folder, "--port", "0")
    monkeypatch.delenv("ROWTIDE_PASSWORD")
    lake.serve()
    file = lake.folder / "_rowtide" / "password"
    password = file.read_text().strip()
    assert file.stat().st_mode & 0o777 == 0o600 and password not in str(lake.server.logs())
    assert rows(lake.serve().client(password=password)) == FIRST


def test_further_users_can_be_read_only(lake, rowtide, tmp_path):
    users = tmp_path / "users.toml"
    users.write_text('[user.bi]\npassword = "b"\n[user.etl]\npassword = "e"\naccess = "read-write"')
    users.chmod(0o644)
    assert "chmod 600" in rowtide.refusal("serve", lake.folder, "--port", "0", "--users", users)
    users.chmod(0o600)
    reader = lake.serve("--users", users).client(user="bi", password="b")
    reader.execute("create temp table p clone t; delete from p where id = 1")
    for command in [
        "delete from t",
        "truncate t",
        "begin read write; update t set v = 'x'",
        "promote table p as t replace",
        "promote table p",
        "create table u (id int)",
        "copy t from stdin",
    ]:
        with refused("42501"):
            reader.execute(command)
        reader.rollback()
    lake.client(user="etl", password="e").execute("delete from t where id = 3")
    assert (rows(reader), rows(reader, "table p")) == ("1,a 2,b", "2,b 3,c")


def test_another_address_needs_tls(lake, rowtide, tmp_path):
    assert "TLS" in rowtide.refusal("serve", lake.folder, "--address", "0.0.0.0")
    certificate = certify(tmp_path, "localhost")
    lake.serve("--tls-cert", certificate, "--tls-key", certificate.with_suffix(".key"))
    client = lake.client(sslmode="verify-ca", sslrootcert=certificate)
    assert client.pgconn.ssl_in_use
    assert len(client.execute("select * from range(100000)").fetchall()) == 100_000


def test_sql_reaches_no_file_outside_the_folder(lake, rowtide, tmp_path):
    outside, file, new = tmp_path / "outside", rowtide.file("id 1"), tmp_path / "new"
    rowtide.load("id 1", outside, "--key", "id")
    (lake.folder / "link").symlink_to(outside)
    client = lake.serve().client()
    client.execute("create temp table p clone t")
    for code, command in [
        ("42501", f'select * from "{outside}"'),
        ("42501", f"select * from '{file}'"),
        ("42501", 'delete from "../outside"'),
        ("42501", 'create temp table q clone "../outside"'),
        ("42501", 'select * from "_rowtide/password"'),
        ("42501", f"copy t to '{new}'"),
        ("42501", f"copy t from '{file}'"),
        ("42501", f"copy t to program 'touch {new}'"),
        ("42501", 'promote table p as "../new"'),
        ("42501", f'create table "{new}" (id int)'),
        ("42602", 'promote table p as "_rowtide"'),
        ("42602", "promote table p as link replace"),
        ("42P01", "select * from link"),
        ("0A000", f"create external table x stored as csv location '{file}'"),
    ]:
        with refused(code):
            client.execute(command)
    assert not new.exists() and rowtide.lines(outside) == "1" and rows(client) == FIRST


@pytest.mark.parametrize("query", RUNAWAYS)
def test_a_runaway_query_is_ended(lake, query):
    client = lake.serve("--query-time", "1s").client()
    client.execute("set statement_timeout = '1h'")
    with refused("57014"):
        client.execute(query)
    assert rows(client) == FIRST


@pytest.mark.parametrize("query", RUNAWAYS[:2])
def test_a_client_can_cancel_and_holds_no_other_up(lake, query):
    client, other, is_done = lake.serve().client(), lake.client(), threading.Event()

    def cancel():
        while not is_done.wait(0.2):
            assert rows(other) == FIRST
            client.cancel_safe()

    canceller = threading.Thread(target=cancel)
    canceller.start()
    with refused("57014"):
        client.execute(query)
    is_done.set()
    canceller.join()
    assert rows(client) == FIRST
    client.execute("set statement_timeout = 100")
    with refused("57014"):
        client.execute(RUNAWAYS[0])


def test_each_limit_has_its_error(lake):
    lake.serve("--max-connections", 2, "--max-message", "1MiB", "--query-memory", "32MiB")
    client, other = lake.client(), lake.client()
    with pytest.raises(psycopg.OperationalError, match="limit of 2 connections"):
        lake.client()
    for large in [
        f"array_agg(value) from {ENDLESS}",
        "range(100000000)",
        "repeat(v, 100000000) from t",
        "repeat(repeat('x', 9999 * (value = 1)::int), 9999 * (value = 1)::int) from range(4000)",
        "lpad('', 100000000)",
        "array_repeat(1, 100000000)",
        "generate_series('2027-01-01'::timestamp, '2028-01-01'::timestamp, interval '1 second')",
    ]:
        with refused("53200"):
            client.execute(f"select {large}")
    assert rows(client, "select repeat(v, 2), range(1, 6, 2) from t where id = 1") == "aa,[1, 3, 5]"
    for deep in [
        "(" * 20_000 + "1" + ")" * 20_000,
        "1" + "+1" * 20_000,
        "null::int" + "[]" * 200_000,
    ]:
        with refused("54001"):
            client.execute(f"select {deep}")
    with pytest.raises(psycopg.OperationalError, match="longer than the limit"):
        other.execute("select %s", ["x" * 2**21])
    assert rows(client) == FIRST


def test_an_idle_writer_holds_nobody_up(lake):
    idle, other = lake.serve("--query-time", "2s").connect(), lake.client()
    idle.execute("delete from t")

    def has_written():
        try:
            return other.execute("delete from t where id = 1")
        except psycopg.errors.QueryCanceled:
            return False

    wait_for(has_written)
    with pytest.raises(psycopg.Error):
        idle.commit()
    assert rows(other) == "2,b 3,c"


def test_sigterm_rolls_open_transactions_back(lake, rowtide):
    lake.serve().connect().execute("delete from t")
    lake.server.send_signal(signal.SIGTERM)
    assert lake.server.wait() == 0
    assert rowtide.lines(lake.folder / "t") == FIRST
    assert not list(lake.folder.glob("_rowtide/*"))
