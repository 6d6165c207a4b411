"""What turned one tensor into another, and which output is which.

Cheap searches propose causes: a move, a factor and offset, a cast, rounding. None is believed until
it has been applied to the whole tensor and the result has been measured.

Read `closeness.py` first, which holds every measure of error, and then `explanation.py`, which
tries the causes in turn.

- Moves: `orders.py` and `shuffles.py` find them from sums, and `lookup.py` from whole slices.
  `wording.py` and `axis_moves.py` put them into words and code.
- Values: `conversions.py`, `scalings.py` and `rounding.py`. `causes.py` combines them with a move.
- The result: `report.py` and `picture.py`.
- `match_outputs`: `matching.py`, then `pairing.py`, `match_report.py` and `match_picture.py`.
  `output_cards.py` draws every picture of outputs, with values that `thumbnails.py` picks.

The modules are private. The public names are `tk.explain` and `tk.match_outputs`.
"""
