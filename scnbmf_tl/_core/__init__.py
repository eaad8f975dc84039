"""Numerics on arrays, always cells x genes."""
