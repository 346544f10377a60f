"""delta-rs changes a table of ours, and the next write is right."""

import shutil

import deltalake
import pyarrow as pa
import pytest
from readers import delta_rs, rows

BY_LSN = ["--sequence-by", "lsn"]


def stream(position):
    return ["--stream", "s", "--position", position]


@pytest.fixture
def ours(rowtide, table):
    """Rows 1,x 3,c 4,d, with a deletion vector and both kinds of position."""
    rowtide.load("id,v 1,a 2,b 3,c", table, "--key", "id")
    rowtide.apply("op,lsn,id,v u,10,1,x d,11,2, i,12,4,d", table, *BY_LSN, *stream(1))
    return deltalake.DeltaTable(table)


def append(table):
    deltalake.write_deltalake(table, pa.table({"id": [5], "v": ["theirs"]}), mode="append")


def merge(table):
    source = pa.table({"id": [3, 5], "v": ["merged", "theirs"]})
    merging = table.merge(source, "t.id = s.id", source_alias="s", target_alias="t")
    merging.when_matched_update_all().when_not_matched_insert_all().execute()


def optimize(table):
    assert table.optimize.compact()["numFilesRemoved"] == 2


def vacuum(table):
    table.vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False, full=True)


def checkpoint(table):
    table.create_checkpoint()


def expire_log(table, path):
    """As an engine's clean-up does, once the entries are old."""
    table.update_incremental()
    table.create_checkpoint()
    for file in sorted((path / "_delta_log").glob("0*")):
        if int(file.name[:20]) < table.version():
            file.unlink()


@pytest.mark.parametrize("expires", [False, True])
@pytest.mark.parametrize(
    "steps", [[append], [merge], [optimize], [checkpoint], [optimize, vacuum, append, checkpoint]]
)
def test_the_next_apply_is_right(rowtide, table, ours, steps, expires):
    for step in steps:
        step(ours)
        ours.update_incremental()
    if expires:
        expire_log(ours, table)

    assert rowtide.apply("id,v 1,replayed", table, *stream(1))["replayed"]
    changes = "lsn,id,v 5,2,late 20,3,y 21,5,z 22,4,d"
    summary = rowtide.apply(changes, table, *BY_LSN, *stream(2))
    assert (summary["stale"], summary["unchanged"]) == (1, 1)
    assert rows(delta_rs(table)) == rows(pa.table({"id": [1, 3, 4, 5], "v": list("xydz")}))
    assert rowtide("check", table)["problems"] == []


def test_their_vacuum_leaves_our_deletion_vectors_and_positions(rowtide, table, ours):
    vacuum(ours)
    assert rowtide.apply("lsn,id,v 5,2,late", table, *BY_LSN)["stale"] == 1
    assert rowtide.lines(table) == "1,x 3,c 4,d"


def test_a_write_to_a_doubled_key_retires_every_copy(rowtide, table, ours):
    doubles = pa.table({"id": [1, 1, 3, 4], "v": ["p", "q", "r", "d"]})
    deltalake.write_deltalake(ours, doubles, mode="append")
    assert "3 keys are duplicated" in rowtide.run("check", table).stdout.decode()
    rowtide.apply("op,id,v u,1,one d,3, u,4,d", table)
    assert rowtide.lines(table) == "1,one 4,d"


@pytest.mark.parametrize("expires", [False, True])
def test_positions_are_doubted_after_their_restore(rowtide, table, ours, expires):
    ours.restore(0)
    if expires:
        expire_log(ours, table)
        shutil.rmtree(table / "_rowtide" / "index")
    lost = rowtide.file("op,lsn,id,v u,10,1,x d,11,2, i,12,4,d")

    # A write without positions goes through, and does not clear the doubt.
    rowtide.apply("id,v 9,plain", table)
    assert "--set-position s=N" in rowtide.refusal(
        "apply", lost, "--into", table, *BY_LSN, *stream(1)
    )
    rowtide("alter", table, "--set-position", "s=0")
    assert "--reset-key-positions" in rowtide.refusal("apply", lost, "--into", table, *BY_LSN)
    rowtide("alter", table, "--reset-key-positions")
    rowtide("apply", lost, "--into", table, *BY_LSN, *stream(1))
    assert rowtide.lines(table) == "1,x 3,c 4,d 9,plain"
