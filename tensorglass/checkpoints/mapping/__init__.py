"""Works out, from values alone, how each tensor of one checkpoint was made from another's.

Converters move whole *lines*: the rows or the columns of a weight, or the runs along any one axis.
A line can be recognised after it was moved, scaled and rounded. So for each of the candidate's
tensors we find where its lines came from, write that down as steps, and run the steps. Only a
recipe that gives the tensor is kept.

Read `search.py` first. It calls, in this order:

    fingerprints.py   which of the reference's tensors hold lines like these?
    alignment.py      which line of those is each line? (vectors.py and crossed.py: harder cases)
    layout.py         that table, as slices, joins, reshapes and transposes (steps.py)
    checking.py       the factors, casts and rounding that are left, and whether it all holds
                      (factors.py and batch_norms.py propose; leftovers.py has the tests)

`layers.py` groups equal recipes, for `report.py`, `script.py` and `picture.py`.
Only `map_weights` and what it returns are public.
"""
