"""`tk.compare`: one call under each framework. A picture's `result` has a Trial for each row.

Each framework's spelling of the call is written as a line of code, and that very line is run. A
framework that cannot be run here follows its written rule instead, and its row says so. Every
answer is judged against the first, which is the ONNX specification's.

Read `trials.py` first: it has the spellings. `frameworks.py` runs them, and `pictures.py` draws
them. The names in `__all__` are public. The modules are private.
"""

from tensorglass.compare.pictures import cast, cat, split

__all__ = ["cast", "cat", "split"]
