"""Checks a flow's patterns against real einops."""

import pytest


def assert_patterns_hold(flow):
    """Returns how many there were."""
    einops = pytest.importorskip("einops")
    steps = [step for step in flow.steps if step.pattern is not None]
    for step in steps:
        (source,) = step.parents
        made = einops.repeat(source.values, step.pattern, **step.lengths)
        assert made.shape == step.shape and made.tobytes() == step.values.tobytes(), step.line
    assert all(len(step.axes) == len(step.shape) for step in flow.steps)
    return len(steps)
