"""The interactive report.

Python words each tab's opening sentences and packs its data. The templates in `assets` lay a tab
out, and the scripts there draw it.
"""

from ._page import report

__all__ = ["report"]
