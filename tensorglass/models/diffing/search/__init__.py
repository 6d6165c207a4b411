"""Finds where two models part, and proves it. docs/internals/diff.md has a worked example.

There are three moves, and none knows of any particular mistake.

1. Pair. The reference's tensors are kept (reference.py). The candidate is run a step at a time
   (replay.py), and each tensor that fits one of them (pairing.py, layouts.py) is replaced by it,
   so that no error builds up. precision.py says how much error rounding explains.
2. Cut. Of the tensors with no partner, find the earliest that makes later ones agree when it is
   given the reference's values (cuts.py).
3. Edit. Try small changes to the steps around it, taken from the reference's side (window.py,
   edits.py, weights.py, rewiring.py), and keep the one that makes the next pair agree (proof.py).
   Where the two use other algebra, parts.py says where to look, and guesses.py what to try.

Read search.py first: it has the main loop. The modules are private.
"""
