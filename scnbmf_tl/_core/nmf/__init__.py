"""Non-negative matrix factorization: X (cells x genes) ≈ usages @ smoothing @ loadings.T."""
