"""Differential expression between samples, by edgeR's quasi-likelihood F-test."""

from .f_test import FTests, Hypothesis, f_tests
from .model_matrix import ModelMatrix, build_model_matrix
from .normalisation import find_expressed, tmm_library_sizes

__all__ = [
    "FTests",
    "Hypothesis",
    "ModelMatrix",
    "build_model_matrix",
    "f_tests",
    "find_expressed",
    "tmm_library_sizes",
]
