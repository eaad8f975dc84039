"""The package's own plots, as pictures in the page."""

import base64
import io
from collections.abc import Callable
from typing import NamedTuple

from matplotlib import style
from matplotlib.figure import Figure


class Picture(NamedTuple):
    """A plot as a base64 PNG. Where there is none, the caption says why."""

    title: str
    caption: str
    png: str | None


def draw_picture(
    plot: Callable[..., object], title: str, caption: str, size: tuple[float, float] = (4.2, 3.4)
) -> Picture:
    """Draw a plot that takes `ax`, without opening a window."""
    with style.context("default"):
        figure = Figure(figsize=size, layout="constrained")
        figure.suptitle(title, fontweight="bold", fontsize=11)
        panel = figure.add_subplot()
        panel.spines[["top", "right"]].set_visible(False)
        try:
            plot(ax=panel)
        except (KeyError, ValueError) as error:  # the counts are often gone by now
            return Picture(title, f"{title}: not drawn. {error.args[0]}", None)
        figure.savefig(png := io.BytesIO(), format="png", dpi=150)
    return Picture(title, caption, base64.b64encode(png.getvalue()).decode())
