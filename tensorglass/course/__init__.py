"""The sample data, the exercises and their checks."""
