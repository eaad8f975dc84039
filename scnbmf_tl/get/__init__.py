"""Tables and arrays from stored results."""
