"""What a 1k apply asks of an object store."""

import os
import statistics
import tempfile
from collections import Counter
from unittest import mock

from scripts.s3_server import S3Server

from ..harness import Harness
from ..report import Report


def requests(harness: Harness, report: Report) -> None:
    dataset, rowtide = harness.lineitem(), harness.rowtide
    with (
        S3Server() as server,
        tempfile.TemporaryDirectory(dir=harness.folder) as cache,
        mock.patch.dict(os.environ, server.environment, ROWTIDE_CACHE_DIR=cache),
    ):
        table = f"s3://{server.bucket}/lineitem"
        rowtide.run("load", dataset.rows, "--into", table, "--key", ",".join(dataset.key))
        counts: list[Counter[str]] = []
        for batch in dataset.batches(1_000, 1 + harness.repeats):
            server.counts.clear()
            rowtide.run("apply", batch, "--into", table)
            counts.append(server.counts.copy())

    def describe(runs: list[Counter[str]]) -> str:
        def typical(what: str) -> int:
            return statistics.median_low(run[what] for run in runs)

        kinds = ", ".join(f"{typical(kind)} {kind}" for kind in ("GET", "LIST", "PUT"))
        return f"{kinds}; {typical('bytes read') / 1e6:.1f} MB read"

    report.figure("apply 1k on S3, empty block cache", describe(counts[:1]))
    report.figure(f"apply 1k on S3, median of the next {len(counts) - 1}", describe(counts[1:]))
