"""The main job: load lineitem, and apply batches of three sizes."""

import subprocess

from ..data import Dataset
from ..engines import DuckDBToParquet, Run
from ..harness import Harness, check_equal, median
from ..report import Report, amount

BATCH_SIZES = (1_000, 100_000, 1_000_000)


def batch_sizes(harness: Harness) -> list[int]:
    return [BATCH_SIZES[0], *(harness.rows(size) for size in BATCH_SIZES[1:])]


def report_index_size(harness: Harness, report: Report, dataset: Dataset, keys: str) -> None:
    info = harness.rowtide.info(harness.loaded(harness.rowtide, dataset))
    report.figure(f"Index, {keys}", f"{info['index_bytes'] / info['rows']:.1f} bytes a row")


def load(harness: Harness, report: Report) -> None:
    dataset = harness.lineitem()
    timings = harness.time_load(dataset, [harness.rowtide, *harness.peers, DuckDBToParquet()])
    rows = harness.rowtide.info(harness.loaded(harness.rowtide, dataset))["rows"]
    report.race(f"load {amount(rows)}", timings)
    report_index_size(harness, report, dataset, "two integer key columns")


def apply(harness: Harness, report: Report) -> None:
    dataset = harness.lineitem()
    for size in batch_sizes(harness):
        [batch] = dataset.batches(size)
        timings = harness.time_apply(dataset, batch, [harness.rowtide, *harness.peers])
        report.race(f"apply {amount(size)}", timings)


def open_table(harness: Harness, report: Report) -> None:
    """Successive batches through the library. The first opens the table, and is not counted."""
    dataset, rowtide, peer = harness.lineitem(), harness.rowtide, harness.duckdb
    batches = dataset.batches(1_000, 1 + 2 * harness.repeats)
    ours = harness.fresh_copy(rowtide, dataset)
    seconds = subprocess.check_output([rowtide.open_table, ours, *batches]).split()
    theirs = harness.fresh_copy(peer, dataset)
    peer_runs = [peer.apply(batch, theirs, dataset.key) for batch in batches]
    check_equal("open table", [(rowtide, ours), (peer, theirs)])
    timings = {
        rowtide.name: median([Run(float(own)) for own in seconds[1:]]),
        peer.name: median(peer_runs[1:]),
    }
    report.race("apply 1k, table already open", timings)
