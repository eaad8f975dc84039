"""Real and simulated data."""
