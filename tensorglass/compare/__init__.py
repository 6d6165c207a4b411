"""`tk.compare`: one call under each framework. A picture's `result` has a Trial for each row."""

from tensorglass.compare.pictures import cast, cat, split

__all__ = ["cast", "cat", "split"]
