"""Draw score against time from the tables of docs/benchmarks.md: `python benchmarks/chart.py`."""

from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
OURS, PEERS = "#b2182b", "#4d4d4d"
# For each task: its title, and for each method the row of its time on 100,000 cells.
PANELS = {
    "cells": (
        "Cell types, 16 data sets",
        {"nbmf": "`tl.nbmf`", "Scaled PCA": "`tl.nbmf`", "Log PCA": "The same, no `scale`"},
    ),
    "batches": (
        "Across batches, 9 data sets",
        {"nbmf": "`tl.nbmf`, 8 batches", "Harmony, scaled": "`tl.nbmf`, 8 batches"},
    ),
}


def read_rows() -> list[dict[str, str]]:
    """Return the rows of every table, by their tables' headers."""
    rows = []
    for block in (DOCS / "benchmarks.md").read_text().split("\n\n"):
        if block.startswith("|"):
            header, _, *lines = (line.strip("|").split("|") for line in block.splitlines())
            rows += [
                dict(zip(map(str.strip, header), map(str.strip, line), strict=True))
                for line in lines
            ]
    return rows


def main() -> None:
    rows = read_rows()
    times = {row["Job"]: row for row in rows if row.get("Cells") == "100,000" and "Job" in row}
    figure, panels = plt.subplots(1, 2, figsize=(8, 3), layout="constrained", sharex=True)
    for panel, (task, (title, jobs)) in zip(panels, PANELS.items(), strict=True):
        scores = next(row for row in rows if row.get("Task") == f"`{task}`")
        for method, job in jobs.items():
            is_ours = method == "nbmf"
            point = float(times[job]["First call" if is_ours else "Peer's time"])
            point, colour = (point, float(scores[method].strip("*"))), OURS if is_ours else PEERS
            panel.plot(*point, "o", color=colour)
            panel.annotate(method, point, (0, 7), textcoords="offset points", ha="center")
        panel.axhline(scvi := float(scores["scVI"]), color=PEERS, linestyle=":")
        where = {"xycoords": ("axes fraction", "data"), "textcoords": "offset points"}
        panel.annotate("scVI, not timed at this size", (0, scvi), (4, 3), **where)
        panel.set(title=title, xscale="log", xlabel="Seconds for 100,000 cells", ylabel="Score")
        panel.xaxis.set_major_formatter("{x:g}")
        panel.margins(0.2)
        panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "benchmarks.png", dpi=110)


if __name__ == "__main__":
    main()
