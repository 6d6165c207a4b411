"""Nothing of a probe is left behind, and what cannot be put back is said."""

import functools
import itertools
import queue
import random
import typing

import numpy as np
import pytest

import toolkit as tk
from tensorglass.following import recording
from tensorglass.user_code import is_library
from tests.following.test_follow import INDICES, ZEROS, kinds, sources


class Log:
    rows: typing.ClassVar = []

    @classmethod
    def note(cls, x):
        cls.last = x
        Log.rows.append(x)
        KEPT.append(x)


KEPT = []


@pytest.mark.parametrize("cache", [functools.cache, functools.lru_cache(4)])
@pytest.mark.parametrize("is_warm", [False, True])
def test_new_names_classmethods_and_cached_buffers(cache, is_warm):
    buffer, rng = cache(lambda n: np.zeros(n)), random.Random(0)
    if is_warm:
        buffer(4)

    def stateful(x):
        global LATEST
        LATEST = x
        Log.note(x)
        total = buffer(4)
        total += x[rng.randrange(3)]
        return x.T

    assert "put back" not in tk.follow(stateful, ZEROS).caption
    assert "LATEST" not in globals() and not hasattr(Log, "last") and Log.rows == KEPT == []
    assert not buffer(4).any() and rng.random() == random.Random(0).random()


def test_a_scheduler_is_put_back():
    torch = pytest.importorskip("torch")
    layer = torch.nn.Linear(2, 2)
    optimizer = torch.optim.SGD(layer.parameters(), 1.0)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)

    def train(x):
        layer(x).sum().backward()
        optimizer.step()
        scheduler.step()
        return x.T

    assert tk.follow(train, torch.ones(3, 2)).error is None
    assert scheduler.last_epoch == 0 and optimizer.param_groups[0]["lr"] == 1


def test_what_cannot_be_put_back_is_named(tmp_path):
    counter, waiting, untouched = itertools.count(), queue.Queue(), iter([1])
    numbers, table = (k for k in range(999)), functools.cache(lambda n: n)
    table(-1)
    with open(tmp_path / "log", "w") as file:

        def leaky(x):
            waiting.put((next(numbers), table(next(counter)), untouched))
            file.write("once more")
            return x.T

        caption = tk.follow(leaky, ZEROS).caption
    said = caption.partition("cannot be put back: ")[2].rstrip(".").split(", ")
    assert sorted(said) == ["a Queue", "a count", "a file", "a generator", "the cache of <lambda>"]


def test_typing_is_no_obstacle():
    def typed(x):
        return typing.cast(typing.Tuple[int, ...], x.T)  # noqa: UP006

    assert sources(tk.follow(typed, ZEROS)) == INDICES.T.tolist()


def test_what_pip_put_in_any_folder_is_a_library(tmp_path):
    (tmp_path / "models-1.dist-info").mkdir()
    (tmp_path / "models-1.dist-info/RECORD").write_text("models/layers.py,,\nsix.py,,\n")
    assert is_library(str(tmp_path / "models/layers.py")) and is_library(str(tmp_path / "six.py"))
    assert not is_library(str(tmp_path / "mine.py"))


def test_a_methods_name_decides_nothing():
    class Cache:
        def __init__(self):
            self.rows = np.zeros((0, 4), "float32")

        def add(self, x):
            return np.concatenate([self.rows, x[::-1]])

        empty = __add__ = add

    cache, caches = Cache(), [Cache()]
    for call in lambda x: cache.add(x), lambda x: caches[0].add(x), lambda x: cache.empty(x), lambda x: cache + x:  # fmt: skip
        flow = tk.follow(call, ZEROS)
        assert sources(flow) == INDICES[::-1].tolist() and kinds(flow) == [("result", "copy")]


def test_the_pieces_of_a_product_with_no_name_are_alike():
    def gated(x):
        gate, up = np.split(x @ np.ones((4, 6)), 2, -1)
        return gate * up

    assert kinds(tk.follow(gated, ZEROS))[:2] == [("gate", "computed"), ("up", "computed")]


def collect(x):
    rows = []
    for row in x:
        rows.append(row.copy())
    last = rows[0]
    last[:] = x[1]
    return np.stack(rows)


def test_a_growing_list_is_read_in_linear_time_and_a_write_into_it_is_seen(monkeypatch):
    reads, read = [], recording.cpu_memory_of
    monkeypatch.setattr(recording, "cpu_memory_of", lambda x: reads.append(0) or read(x))
    counts = []
    for rows in 40, 80:
        flow = tk.follow(collect, np.zeros((rows, 2)))
        assert sources(flow) == [[2, 3], *np.arange(2, 2 * rows).reshape(-1, 2).tolist()]
        counts.append(len(reads) - sum(counts))
    assert counts[1] < 2.2 * counts[0]
