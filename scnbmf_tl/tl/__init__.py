"""Tools: each reads an AnnData, fits a model and writes the results back."""
