"""The negative binomial factorization."""
