"""Kept for `outputs`, which old pickles name."""
