"""Reads tensors and checkpoints from files, and never unpickles.

Read `weights.py` first. Each kind of file has a reader, which describes its tensors without reading
them (`stored.py`). `layouts.py` then makes one tensor of each quantised weight's parts.
`loading.py` reads one file whole, and also takes images and tables (`spreadsheets.py`).
`mapping/` works out how one checkpoint was made from another.

These modules are private. The public names are `load`, `load_weights` and `map_weights`.
"""
