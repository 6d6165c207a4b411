"""Looks inside a model: `inspect`, `audit` and `diff`."""
