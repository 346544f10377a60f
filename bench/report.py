"""The results as Markdown tables."""

import sys
from dataclasses import dataclass, field

from .engines import Rowtide
from .harness import Timings


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def amount(number: int) -> str:
    for size, unit in ((1_000_000, "M"), (1_000, "k")):
        if number >= size:
            return f"{number / size:.3g}{unit}"
    return str(number)


@dataclass
class Report:
    races: list[tuple[str, Timings]] = field(default_factory=list)
    figures: list[tuple[str, str]] = field(default_factory=list)

    def race(self, workload: str, timings: Timings) -> None:
        self.races.append((workload, timings))
        times = ", ".join(f"{name} {duration(run.seconds)}" for name, run in timings.items())
        print(f"{workload}: {times}", file=sys.stderr)

    def figure(self, what: str, value: str) -> None:
        self.figures.append((what, value))
        print(f"{what}: {value}", file=sys.stderr)

    def markdown(self) -> str:
        names = list(dict.fromkeys(name for _, timings in self.races for name in timings))
        races = [["Workload", *names, "Fastest peer / Rowtide", "Rowtide's peak memory"]]
        for workload, timings in self.races:
            ours = timings[Rowtide.name]
            peer = min(run.seconds for name, run in timings.items() if name != Rowtide.name)
            times = [duration(timings[name].seconds) if name in timings else "" for name in names]
            peak = f"{ours.peak_bytes >> 20} MiB" if ours.peak_bytes else ""
            races.append([workload, *times, f"**{peer / ours.seconds:.1f}×**", peak])
        figures = [["Figure", "Value"], *map(list, self.figures)]
        return "\n\n".join(_table(rows) for rows in (races, figures) if len(rows) > 1)


def _table(rows: list[list[str]]) -> str:
    lines = ["| " + " | ".join(row) + " |" for row in rows]
    return "\n".join([lines[0], "|" + "---|" * len(rows[0]), *lines[1:]])
