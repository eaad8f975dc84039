"""The AnnData boundary: slot names, reading and validating input, writing results."""
