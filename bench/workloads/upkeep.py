"""The commands that look after a table, on one that has taken a batch of changes."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from deltalake import DeltaTable

from ..engines import DeltaRs, Run, timed
from ..harness import Harness, settle
from ..report import Report, duration
from .python import Package

# Each command's options, and what delta-rs has in its place.
COMMANDS: dict[str, tuple[list[str], Callable[[DeltaTable], object] | None]] = {
    "info": ([], lambda table: (table.schema(), table.count())),
    "restore": (["--to=0"], lambda table: table.restore(0)),
    "vacuum": (["--retain=0"], lambda table: table.vacuum(0, False, False, full=True)),
    "optimize": (["--purge-deleted"], None),
    "alter": (["--retype=l_linenumber=long"], None),
    "check": ([], None),
}

FROM_PYTHON: dict[str, Callable[[Any], object]] = {
    "info": lambda table: table.info(),
    "vacuum": lambda table: table.vacuum(retain="0"),
}


def commands(harness: Harness, report: Report) -> None:
    dataset, rowtide, peer = harness.lineitem(0.1), harness.rowtide, DeltaRs()
    [batch] = dataset.batches(harness.rows(100_000))
    changed = {own: harness.path(own, "changed") for own in (rowtide, peer)}
    for engine, table in changed.items():
        engine.copy(harness.loaded(engine, dataset), table)
        engine.apply(batch, table, dataset.key)

    def copy(of: Path) -> Path:
        rowtide.copy(of, table := harness.path(rowtide, "copy"))
        settle(table)
        return table

    def ours(name: str, options: list[str]) -> Run:
        return rowtide.run(name, copy(changed[rowtide]), *options)

    def in_process(
        opened: Callable[[Path], object], of: Path, call: Callable[[Any], object]
    ) -> Run:
        table = copy(of)
        return timed(lambda: call(opened(table)))

    theirs = partial(in_process, DeltaTable, changed[peer])
    for name, (options, call) in COMMANDS.items():
        works: dict[str, Callable[[], Run]] = {rowtide.name: partial(ours, name, options)}
        what = f"`{' '.join([name, *options])}` of a tenth of lineitem"
        if call:
            report.race(what, harness.in_turns(works | {peer.name: partial(theirs, call)}))
        else:
            report.figure(what, duration(harness.in_turns(works)[rowtide.name].seconds))

    package = Package(harness).package
    for name, method in FROM_PYTHON.items():
        options, call = COMMANDS[name]
        assert call
        works = {
            rowtide.name: partial(in_process, package.Table, changed[rowtide], method),
            peer.name: partial(theirs, call),
        }
        report.race(f"`{' '.join([name, *options])}` from Python", harness.in_turns(works))

    out, key = harness.path(rowtide, "changes.parquet"), ",".join(dataset.key)
    works = {
        "`changes` of that batch": partial(
            rowtide.run_plain, "changes", changed[rowtide], "--after=0", "-o", out
        ),
        "`adopt` of delta-rs's table": lambda: rowtide.run(
            "adopt", copy(changed[peer]), "--key", key, "--yes"
        ),
    }
    for what, run in harness.in_turns(works).items():
        report.figure(what, duration(run.seconds))
