"""A watched folder of documents: how soon a file that has landed is in the table."""

import csv
import random
import statistics
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from ..harness import Harness
from ..report import Report, duration

WRITERS, FILES, DOCUMENTS, PAGES, PAUSE = 4, 1000, 800, 20, 0.02

PIPELINE = """
[source.documents]
kind = "folder"
path = "incoming"
mode = "replace"
by = ["document"]

[target.pages]
into = "pages"
"""


def _submit(incoming: Path, writer: int) -> dict[tuple[str, str], float]:
    """When each revision of each document landed."""
    draw, landed = random.Random(writer), {}
    for revision in range(FILES // WRITERS):
        document = f"w{writer}-{draw.randrange(DOCUMENTS // WRITERS)}"
        rows = (f"{document},{revision},{page},text {draw.random()}\n" for page in range(PAGES))
        unfinished = incoming / f".{writer}"
        unfinished.write_text("document,revision,page,text\n" + "".join(rows))
        landed[document, str(revision)] = time.time()
        unfinished.rename(incoming / f"{document}.csv")
        time.sleep(PAUSE)
    return landed


def landing_to_visible(harness: Harness, report: Report) -> None:
    folder, binary = harness.path(harness.rowtide, "folder"), harness.rowtide.binary
    (folder / "incoming").mkdir(parents=True)
    (folder / "pipeline.toml").write_text(PIPELINE)
    (folder / "first.csv").write_text("document,revision,page,text\nnone,0,0,a\n")
    harness.rowtide.run("load", folder / "first.csv", "--into", folder / "pages")
    with subprocess.Popen(
        [binary, "run", folder / "pipeline.toml"], stderr=subprocess.DEVNULL
    ) as run:
        time.sleep(1)
        with ProcessPoolExecutor(WRITERS, get_context("spawn")) as writers:
            parts = writers.map(partial(_submit, folder / "incoming"), range(WRITERS))
            landed = {revision: at for part in parts for revision, at in part.items()}
        time.sleep(2)
        run.terminate()

    def read(*arguments: str) -> list[dict[str, str]]:
        command = [str(binary), arguments[0], str(folder / "pages"), *arguments[1:]]
        return list(csv.DictReader(subprocess.check_output(command, text=True).splitlines()))

    newest = {document: revision for document, revision in sorted(landed, key=landed.__getitem__)}
    stored = sorted((row["document"], row["revision"]) for row in read("export"))
    if stored != sorted([*newest.items()] * PAGES + [("none", "0")]):
        raise SystemExit("folder: the table does not hold the newest revisions")
    # A version is visible once its log entry has its name, which sets that file's change time.
    delays = [
        (folder / f"pages/_delta_log/{int(row['_commit_version']):020}.json").stat().st_ctime
        - landed[row["document"], row["revision"]]
        for row in read("changes", "--after", "0")
        if row["_change_type"] == "insert" and row["page"] == "0"
    ]
    report.figure(
        f"{FILES:,} documents from {WRITERS} writers, landing to visible",
        f"median {duration(statistics.median(delays))}, slowest {duration(max(delays))}",
    )
