"""How the count model is fitted, and how new cells are placed in it."""
