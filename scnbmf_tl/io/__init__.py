"""Reading and writing files."""

from ._table import read_table

__all__ = ["read_table"]
