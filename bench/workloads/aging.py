"""A table that takes 1,000 commits of 1k changes, with default upkeep."""

import os
from pathlib import Path

import polars as pl

from ..data import from_query, literal
from ..engines import timed
from ..harness import Harness, check_equal, median, settle
from ..report import Report, amount, duration

BATCH = 1_000


def _sizes(table: Path) -> dict[str, int]:
    """The size of each file, by its path."""
    paths = (os.path.join(folder, name) for folder, _, names in os.walk(table) for name in names)
    return {path: os.path.getsize(path) for path in paths}


def _scan(table: Path) -> None:
    """Reads every value."""
    pl.scan_delta(table).select(pl.all().max()).collect(engine="streaming")


def aging(harness: Harness, report: Report) -> None:
    dataset, rowtide, peer = harness.lineitem(), harness.rowtide, harness.duckdb
    commits = harness.rows(1_000)
    batches = dataset.batches(BATCH, commits + 2 * harness.repeats)
    early, late = batches[:commits], batches[commits:]

    ours = harness.fresh_copy(rowtide, dataset)
    at_first = _sizes(ours)
    seen, runs = dict(at_first), []
    for batch in early:
        runs.append(rowtide.apply(batch, ours, dataset.key))
        seen |= _sizes(ours)
    written = sum(seen.values()) - sum(at_first.values())

    # The batches share no key, so the peer can catch up in one step.
    theirs = harness.fresh_copy(peer, dataset)
    listed = ", ".join(map(literal, early))
    caught_up = from_query(early[0].with_stem("early"), f"from read_parquet([{listed}])")
    peer.apply(caught_up, theirs, dataset.key)
    settle(ours, theirs)
    pairs = [
        (rowtide.apply(batch, ours, dataset.key), peer.apply(batch, theirs, dataset.key))
        for batch in late
    ]
    check_equal("aging", [(rowtide, ours), (peer, theirs)])
    timings = {
        rowtide.name: median([own for own, _ in pairs]),
        peer.name: median([own for _, own in pairs]),
    }
    report.race(f"apply 1k, after {amount(commits)} commits", timings)

    fresh = harness.loaded(rowtide, dataset)
    settle(fresh, ours)
    scans = [
        (timed(lambda: _scan(fresh)), timed(lambda: _scan(ours))) for _ in range(harness.repeats)
    ]
    before, after = (median([pair[at] for pair in scans]).seconds for at in (0, 1))
    over = f"Over {amount(commits)} commits of 1k"
    report.figure(f"{over}: median apply", duration(median(runs).seconds))
    report.figure(f"{over}: slowest apply", duration(max(run.seconds for run in runs)))
    report.figure(f"{over}: bytes written a change", f"{written / commits / BATCH:,.0f}")
    report.figure(
        "Full scan by Polars, before and after those commits",
        f"{duration(before)} and {duration(after)} ({after / before:.2f}×)",
    )
