"""`tk.inspect`: a model's splits, concatenations, casts and scales, and what is wrong with them.

nodes.py finds them in the graph. flagging.py judges each, first from the graph alone and then on
real values, by the rules in spec.py and quantisers.py. Read inspection.py first: it has the call
and its report. fixed_lengths.py looks for a Reshape that cannot follow a free axis, by the runs on
shapes in shape_run.py. node_picture.py and node_picker.py draw one node. The modules are private.
"""
