"""The same call sequences on real DALI. Optional: needs the package nvidia-dali-cuda120."""

import random

import numpy as np
import pytest

import toolkit as tk

dali = pytest.importorskip("nvidia.dali", reason="DALI is not installed")
BATCHES = [np.full((2, 3), k, np.int32) for k in range(5)]


def real_pipeline(prefetch):
    pipeline = dali.Pipeline(2, 1, None, prefetch_queue_depth=prefetch, exec_dynamic=False)
    with pipeline:
        pipeline.set_outputs(dali.fn.external_source(BATCHES, cycle="raise"))
    pipeline.build()
    return pipeline


def outcome(pipeline, call):
    try:
        result = getattr(pipeline, call)()
    except StopIteration:
        return "stop"
    return (len(result), int(result[0].at(0)[0])) if isinstance(result, tuple) else None


@pytest.mark.parametrize("prefetch", [1, 2, 3])
def test_run_and_reset(prefetch):
    ours, theirs = tk.Pipeline(BATCHES, prefetch=prefetch), real_pipeline(prefetch)
    calls = ["run", "reset", *["run"] * 5, "reset", *["run"] * 7]
    assert [outcome(ours, c) for c in calls] == [outcome(theirs, c) for c in calls]


@pytest.mark.parametrize("seed", range(60))
def test_random_explicit_calls(seed):
    choose, prefetch = random.Random(seed), seed % 3 + 1
    ours, theirs = tk.Pipeline(BATCHES, prefetch=prefetch), real_pipeline(prefetch)
    calls = ["schedule_run", "share_outputs", "release_outputs", "outputs"]
    history = []
    for call in ["schedule_run", *choose.choices(calls, k=25)]:
        history.append(call)
        try:
            want = outcome(ours, call)
        except tk.ToolkitError:  # every slot is held: DALI would hang here
            continue
        assert outcome(theirs, call) == want, history
