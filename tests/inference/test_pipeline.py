import _thread
import itertools
import sys
import threading
import time

import numpy as np
import pytest

import toolkit as tk


def batches(count):
    return [np.full((2, 3), k) for k in range(count)]


def number(outputs):
    return int(outputs[0].at(0)[0])


def workers_end():
    for thread in threading.enumerate():
        if thread.name == "tensorglass-pipeline":
            thread.join(1)
            assert not thread.is_alive()
    return True


def test_views_kept_from_five_runs_show_the_overwrite_and_copies_do_not():
    with tk.Pipeline(batches(9)) as pipeline:
        views, copies = [], []
        for _ in range(5):
            views.append(pipeline.run()[0].as_array()[0])
            copies.append(views[-1].copy())
        pipeline.wait()
        assert [view[0] for view in views] == [4, 5, 4, 5, 4]
        assert [copy[0] for copy in copies] == [0, 1, 2, 3, 4]
        assert [e.batch for e in pipeline.events if e.what == "overwritten"] == [2, 3, 4, 5]


def test_no_overwrite_is_recorded_when_only_copies_are_kept():
    pipeline = tk.Pipeline(batches(6))
    assert len([outputs[0].as_array().copy() for outputs in pipeline]) == 6
    assert "overwritten" not in {event.what for event in pipeline.events}


def test_the_step_runs_ahead_on_another_thread():
    seen = []
    with tk.Pipeline(
        batches(9), lambda x: seen.append(threading.get_ident()) or x, prefetch=3
    ) as p:
        p.schedule_run()
        p.wait()
        assert len(seen) == 3 and threading.get_ident() not in seen


def test_holding_and_releasing():
    with tk.Pipeline(batches(9)) as pipeline:
        pipeline.release_outputs()
        with pytest.raises(StopIteration, match="schedule_run"):
            pipeline.share_outputs()
        pipeline.schedule_run()
        first, second = pipeline.share_outputs(), pipeline.share_outputs()
        pipeline.schedule_run()
        with pytest.raises(tk.ToolkitError, match="every slot is held"):
            pipeline.share_outputs()
        assert number(pipeline.outputs()) == 2 and number(second) == 1
        with pytest.raises(tk.ToolkitError, match="released"):
            first[0].as_array()
        with pytest.raises(tk.ToolkitError, match="cannot be mixed"):
            pipeline.run()


@pytest.mark.parametrize("prefetch", [1, 2, 5])
@pytest.mark.parametrize("count", [0, 1, 3])
def test_epochs(prefetch, count):
    pipeline = tk.Pipeline(batches(count), prefetch=prefetch)
    for _ in range(2):
        assert [number(outputs) for outputs in pipeline] == list(range(count))
    with pytest.raises(StopIteration, match="reset"):
        pipeline.run()
    pipeline.reset()
    assert [number(outputs) for outputs in pipeline] == list(range(count)) and workers_end()


def test_the_last_batch_is_still_readable_after_the_loop():
    *_, last = tk.Pipeline(batches(3))
    assert number(last) == 2


def test_a_generator_has_one_epoch():
    pipeline = tk.Pipeline(iter(batches(2)))
    assert len(list(pipeline)) == 2
    with pytest.raises(tk.ToolkitError, match="only once"):
        pipeline.reset()


def test_ragged_batches_and_a_real_model():
    images = tk.samples.digits().images[:10]
    model = tk.samples.model()

    def step(batch):
        return {**model.run(batch), "ink": [image[image > 0] for image in batch]}

    outputs = tk.Pipeline(tk.split(images, every=4), step).run()
    assert outputs.names == ("digit", "odd", "high", "ink") and "(4, None)" in repr(outputs)
    assert np.array_equal(outputs["odd"].as_array(), model.run(images[:4])["odd"])
    assert np.array_equal(outputs["ink"].at(-1), images[3][images[3] > 0])
    assert outputs[0].is_dense_tensor() and not outputs["ink"].is_dense_tensor()
    with pytest.raises(tk.ToolkitError, match="differ in shape"):
        outputs["ink"].as_array()


@pytest.mark.parametrize("error", [KeyError("x"), SystemExit()])
@pytest.mark.parametrize("place", ["source", "step"])
def test_an_error_surfaces_in_its_turn(place, error):
    def fail_at_two(batch):
        if batch[0, 0] == 2:
            raise error
        return batch

    arguments = (batches(5), fail_at_two) if place == "step" else (map(fail_at_two, batches(5)),)
    pipeline = tk.Pipeline(*arguments, prefetch=4)
    assert [number(pipeline.run()) for _ in range(2)] == [0, 1]
    with pytest.raises(type(error)):
        pipeline.run()
    with pytest.raises(StopIteration):
        pipeline.run()
    assert workers_end()


def test_stop_iteration_in_step_is_not_the_end():
    with pytest.raises(tk.ToolkitError, match="step raised StopIteration"):
        list(tk.Pipeline(batches(2), lambda _: next(iter([]))))


def test_an_interrupt_loses_no_batch():
    gate = threading.Event()

    def step(batch):
        if not gate.is_set():
            _thread.interrupt_main()
            gate.wait(30)
        return batch

    with tk.Pipeline(batches(3), step) as pipeline:
        with pytest.raises(KeyboardInterrupt):
            pipeline.run()
        gate.set()
        assert [number(outputs) for outputs in pipeline] == [0, 1, 2]
    assert workers_end()


def test_a_rerun_cell_or_a_forgotten_pipeline_holds_no_thread(monkeypatch):
    for _ in range(20):
        pipeline = tk.Pipeline(batches(9))
        pipeline.run()
    del pipeline
    assert workers_end()
    monkeypatch.setattr("toolkit.inference.slots.IDLE_SECONDS", 0.01)
    pipeline = tk.Pipeline(batches(9))
    pipeline.run()
    time.sleep(0.02)
    assert workers_end() and [number(outputs) for outputs in pipeline] == list(range(1, 9))


@pytest.mark.parametrize("count", [6000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_memory_is_flat_over_many_batches(count):
    blocks = []
    for k, _ in enumerate(tk.Pipeline(itertools.repeat(np.ones((2, 3)), count), prefetch=8)):
        if k in (1000, count - 1):
            blocks.append(sys.getallocatedblocks())
    assert blocks[1] - blocks[0] < 2000


@pytest.mark.parametrize("prefetch", [1, 2, 3, 9])
def test_epochs_are_the_same_for_every_prefetch(prefetch):
    def take(count=None):
        return [int(outputs[0].at(0)) for outputs in itertools.islice(pipeline, count)]

    with tk.Pipeline(np.arange(5)[:, None], prefetch=prefetch) as pipeline:
        assert [take(5), take(5), take(4)] == [[0, 1, 2, 3, 4]] * 2 + [[0, 1, 2, 3]]
        pipeline.reset()
        assert (take(), take()) == ([4], [0, 1, 2, 3, 4])
