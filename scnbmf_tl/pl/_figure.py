"""What every plot shares: its colours, labels and axes, and how it ends."""

from typing import TypeAlias

import matplotlib.pyplot as plt
import scanpy as sc
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Drawn: TypeAlias = Figure | Axes | list[Axes] | None

BLUE, RED, GREY = "#3b75af", "#c8432f", "#6f6f6f"
# Fixed, since some figures are laid out in inches and scanpy enlarges the default font.
TEXT_POINTS = 8.5


def literal(text: object) -> str:
    """Keep a user's label from being read as mathematics."""
    return str(text).replace("$", r"\$")


def single_panel(ax: Axes | None, size: tuple[float, float] = (4.5, 3.4)) -> Axes:
    """Return the user's axes, or new ones."""
    if ax is None:
        ax = plt.figure(figsize=size, layout="constrained").add_subplot()
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def finish(
    drawn: Axes | list[Axes], *, show: bool | None, return_fig: bool, users_axes: bool = False
) -> Drawn:
    """Return the figure if asked; else show it, or return the axes, as scanpy's plots do."""
    if return_fig:
        return (drawn if isinstance(drawn, Axes) else drawn[0]).get_figure(root=True)
    if show is None:
        show = sc.settings.autoshow and not users_axes
    if not show:
        return drawn
    plt.show()
    return None
