"""The benchmark's command line."""

import argparse
import os
import tempfile
from pathlib import Path

from .engines import DeltaRs, DuckDB, Engine, Rowtide, remove
from .harness import Harness
from .report import Report
from .workloads import (
    aging,
    awkward,
    dimension,
    folder,
    formats,
    headline,
    history,
    interfaces,
    postgres,
    python,
    s3,
    server,
    sizes,
    snapshots,
    sql,
    transfers,
    upkeep,
    variations,
)

WORKLOADS = {
    "load": headline.load,
    "apply": headline.apply,
    "open": headline.open_table,
    "python": python.beside_command,
    "merge": python.beside_merge,
    "frames": python.frames,
    "loads": formats.loads,
    "other-loads": formats.other_loads,
    "exports": formats.exports,
    "debezium": formats.debezium,
    "csv": variations.csv,
    "uuid": variations.uuid,
    "wide": variations.wide,
    "long-keys": awkward.long_keys,
    "long-text": awkward.long_text,
    "partitions": awkward.partitions,
    "skew": awkward.skew,
    "half": awkward.half,
    "cold": awkward.cold,
    "small": sizes.small,
    "tenfold": sizes.tenfold,
    "growth": variations.growth,
    "positions": variations.positions,
    "snapshots": snapshots.diff_and_sync,
    "groups": snapshots.replace_and_clone,
    "scd2": history.scd2,
    "ledger": history.ledger,
    "shapes": interfaces.shapes,
    "spark": interfaces.spark,
    "sql": sql.queries,
    "edits": sql.edits,
    "folder": folder.landing_to_visible,
    "mirror": postgres.mirror,
    "lag": postgres.lag,
    "dimension": dimension.scd2,
    "serve": server.lookups_and_scans,
    "postgres": transfers.into_postgres,
    "wire": transfers.through_server,
    "aging": aging.aging,
    "commits": aging.many_commits,
    "upkeep": upkeep.commands,
    "s3": s3.requests,
}
PEERS: dict[str, Engine] = {"duckdb": DuckDB(), "delta-rs": DeltaRs()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run", description="Times Rowtide and its peers.")
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--scale", type=float, default=6, help="TPC-H scale; 6 is 36M rows")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument(
        "--folder",
        type=Path,
        default=Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
        / "rowtide-dev/bench",
        help="where data and tables go; it must be on a real disk",
    )
    options = parser.parse_args()

    peers = [PEERS[name] for name in options.peers]
    home = options.folder.resolve()
    harness = Harness(home, options.scale, options.repeats, Rowtide(options.build), peers)
    tables, report = home / "tables", Report()
    remove(tables)
    tables.mkdir(parents=True)
    # DuckDB spills into the working folder.
    with tempfile.TemporaryDirectory(dir=home) as scratch:
        os.chdir(scratch)
        try:
            for name in options.only:
                WORKLOADS[name](harness, report)
        finally:
            print(report.markdown())
            remove(tables)


main()
