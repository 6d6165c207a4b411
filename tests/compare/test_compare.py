import re

import numpy as np
import onnxruntime
import pytest

import toolkit as tk
from tensorglass.scene.canvas import Box


def by_code(picture):
    return {trial.code.split("(")[0]: trial for trial in picture.result}


def lengths(trial):
    return trial.result and [len(piece) for piece in trial.result]


@pytest.mark.parametrize("has_torch", [True, False])
def test_seven_into_three(has_torch, monkeypatch):
    if has_torch:
        pytest.importorskip("torch")
    monkeypatch.setattr("tensorglass.compare.frameworks.has_torch", lambda: has_torch)
    rows = by_code(tk.compare.split(np.arange(7), 3))
    assert [lengths(trial) for trial in rows.values()] == [
        [3, 3, 1],
        [3, 3, 1],
        [3, 2, 2],
        None,
        [3, 3, 1],
        [3, 2, 2],
        None,
    ]
    assert [trial.agrees for trial in rows.values()] == [
        True,
        True,
        False,
        False,
        True,
        False,
        False,
    ]
    assert (rows["torch.chunk"].basis == "written rule") != has_torch
    assert rows["x.split"].basis == "written rule" and rows["np.split"].basis == np.__version__
    assert list(rows.values())[1].basis == onnxruntime.__version__


def test_a_bare_list_is_sizes_to_torch_and_positions_to_numpy():
    rows = by_code(tk.compare.split(np.arange(6), [4, 2]))
    assert (lengths(rows["np.split"]), lengths(rows["torch.split"])) == ([4, 0, 4], [4, 2])
    assert tk.compare.split(np.arange(6, dtype="f4"), sizes=[4, 2]).caption == "All agree here."


def test_nntrainer_numbers_axes_logically():
    x = np.zeros((1, 4, 6, 2), np.float32)
    assert tk.compare.split(x, 2, axis=1, layout="NHWC").result[-1].result[0].shape == (1, 4, 6, 1)
    assert tk.compare.split(x, 2, axis="C", layout="NHWC").result[-1].agrees


def test_promotion_and_saturation_are_marked():
    promoted = by_code(tk.compare.cat([np.int64([2**53 + 1]), []]))["np.concatenate"]
    assert promoted.result[0].dtype == np.float64 and promoted.agrees is False
    spec, runtime, numpy, _ = tk.compare.cast(np.float32([464, 470]), "e4m3").result
    assert spec.result[0].tolist() == [448, 448] and runtime.agrees and not numpy.agrees
    assert tk.compare.cast(np.float32([470]), "e4m3", saturate=False).result[2].agrees


def test_no_answer_is_held_against_a_framework_where_onnx_leaves_it_undefined():
    picture = tk.compare.cast(np.float32([3e9, np.nan, 1]), "int32")
    assert picture.caption.startswith(
        "All agree where ONNX has a rule. ONNX leaves 2 of these undefined"
    )
    assert False not in [trial.agrees for trial in picture.result]
    assert by_code(tk.compare.cast(np.float32([99, 2.7]), "int4"))["x.astype"].agrees is False


def test_the_start_of_a_kv_cache_is_drawn_and_only_torch_accepts_it():
    pytest.importorskip("torch")
    picture = tk.compare.cat([np.zeros(0, "f4"), np.ones((1, 2, 3, 4), "f4")], axis=2)
    assert [trial.framework for trial in picture.result if trial.result] == ["PyTorch"]


@pytest.mark.parametrize(
    ("x", "cause"),
    [(np.arange(4), "not int64"), (np.array(["a", "b"]), "float32 or float16"), (np.zeros((2, 0), "f4"), "extent of 0"), (np.zeros(4, "f2"), "")],
)  # fmt: skip
def test_nntrainer_has_two_types_and_no_empty_tensors(x, cause):
    for picture in (tk.compare.split(x, 2), tk.compare.cat([x, x])):
        trial = picture.result[-1]
        assert cause in trial.refusal and trial.agrees == (not cause)


def test_nntrainer_joins_tensors_of_different_ranks_since_all_of_its_have_four_axes():
    picture = tk.compare.cat([np.float32([[1, 2, 3]]), np.float32([4, 5, 6])])
    assert picture.result[-1].result[0].tolist() == [[1, 2, 3], [4, 5, 6]]
    assert picture.caption == "Unlike the ONNX spec here: NNTrainer."
    assert "Its cat takes only" in tk.compare.cat([[1], [2]]).result[-1].refusal


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: tk.compare.cat([np.ones((1, 3)), np.ones(3)]), "rank"),
        (lambda: tk.compare.cat([np.ones(3), np.ones((1, 3))], 1), "axis"),
        (lambda: tk.compare.cat([np.ones((2, 3)), np.ones((3, 3))], 1), "must match"),
        (lambda: tk.compare.split(np.ones(5), [-1, 6]), "must be >= 0"),
        (lambda: tk.compare.cast(["a"], "int32"), "as a number"),
    ],
)
def test_the_runtimes_reason_has_none_of_its_source_code(call, words):
    reason = call().result[1].refusal
    assert words in reason and not re.search(r"::|\.(cc|h):|was false|\[with", reason)


def test_the_pieces_of_a_large_tensor_are_wider_the_longer_they_are():
    picture = tk.compare.split(np.ones((2, 8, 960), "f4"), sizes=[576, 192, 192], axis=2)
    q, k, v = [mark.width for mark in picture.drawing.marks if isinstance(mark, Box)][:3]
    assert q > 1.5 * k and k == v
