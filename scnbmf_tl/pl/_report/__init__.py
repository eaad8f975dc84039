"""The interactive report. Python chooses and packs the data; the scripts in `assets` draw it."""

from ._page import report

__all__ = ["report"]
