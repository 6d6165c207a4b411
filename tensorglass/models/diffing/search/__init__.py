"""Finds a model's first wrong tensor. docs/debugging.md describes the method.

The reference is run and recorded (reference.py; torch_source.py for a torch module). The candidate
is then replayed node by node, and each tensor that fits is replaced by the reference's own, so that
no error builds up (replay.py). precision.py says how much error rounding explains. locating.py
finds the earliest tensor that fixes what follows when it is replaced, and lockstep.py compares the
two graphs there. Read first.py first: it has the main loop. The modules are private.
"""
