"""A heatmap of shares, with a named row for each group or variable and a column for each factor."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from ._figure import TEXT_POINTS, literal, single_panel

MOST_ROWS = 100
_CELL_INCHES, _WIDEST_INCHES = 0.27, 18
_MOST_LABELLED_COLUMNS = 60


def share_grid(
    shares: np.ndarray, rows: Sequence[object], columns: Sequence[str], label: str, ax: Axes | None
) -> Axes:
    """Draw rows x columns shares from 0 to 1, writing in those of 10% or more where they fit."""
    names = [literal(name) for name in rows]
    longest_row, longest_column = (max(map(len, texts)) for texts in (names, columns))
    width = min(_CELL_INCHES * len(columns), _WIDEST_INCHES) + 0.07 * longest_row + 1.6
    height = max(_CELL_INCHES * len(rows), 1.3) + 0.07 * longest_column + 0.7
    panel = single_panel(ax, (width, height))
    colors = colormaps["Blues"].with_extremes(bad="0.85")
    image = panel.imshow(shares, colors, vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    step = -(-len(columns) // _MOST_LABELLED_COLUMNS)
    turn = 90 if longest_column > 2 else 0
    panel.set_xticks(range(0, len(columns), step), map(literal, columns[::step]), rotation=turn)
    panel.set_yticks(range(len(rows)), names)
    panel.tick_params(length=0, labelsize=TEXT_POINTS)
    panel.set_xlabel("Factor", fontsize=TEXT_POINTS)
    panel.spines[:].set_visible(False)
    panel.grid(False)
    for row, column in np.argwhere((shares >= 0.1) & (step == 1)):
        share = shares[row, column]
        style = {"ha": "center", "va": "center", "fontsize": TEXT_POINTS - 1.5}
        panel.text(column, row, f"{100 * share:.0f}", style, color="w" if share > 0.55 else "k")
    bar = panel.figure.colorbar(image, ax=panel, format=PercentFormatter(1), pad=0.02, aspect=15)
    bar.set_label(label, fontsize=TEXT_POINTS)
    bar.ax.tick_params(labelsize=TEXT_POINTS)
    return panel
