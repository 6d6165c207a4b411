from collections import deque

import numpy as np
import pytest

import toolkit as tk
from tensorglass.explaining import closeness

RANDOM = np.random.default_rng(0)
A, B, C = RANDOM.normal(size=(3, 40, 50)).astype(np.float32)


def test_swapped_names_are_found_and_mended():
    candidate = tk.Outputs({"boxes": A, "scores": B, "other": C})
    match = tk.match_outputs({"scores": A, "boxes": B, "other": C}, candidate)
    assert (
        match.order == (0, 1, 2) and match.mislabelled == ("boxes", "scores") and not match.agrees
    )
    assert match.apply(candidate)["scores"] is A and match.code in str(match)


def test_outputs_sorted_by_name_are_put_back():
    reference = {f"output_{k}": RANDOM.normal(size=4) for k in range(12)}
    candidate = [reference[name] for name in sorted(reference)]
    match = tk.match_outputs(reference, candidate)
    assert match.order[:3] == (0, 1, 4) and not match.mislabelled
    assert all(a is b for a, b in zip(match.apply(candidate), reference.values(), strict=True))


@pytest.mark.parametrize("to", ["float64", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_tolerance_suits_the_dtype_and_nan_and_masks_are_handled(to):
    reference = [x.copy() for x in (A, B, C)]
    for x in reference:
        x[0, 0], x[1, 1], x[2:30] = np.nan, 1e-20, -3.4e38
    match = tk.match_outputs(reference, [tk.cast(reference[k], to) for k in (2, 0, 1)])
    assert match.order == (1, 2, 0)


@pytest.mark.parametrize(
    ("reference", "candidate"),
    [
        (A, A * np.float32(1.01)), (A, A.T), (A * 1e-9, B * 1e-9), (np.float32([1, np.nan]), np.float32([1, 2])),
        (np.int64([2**60]), np.int64([2**60 + 1])), (np.array(["a"]), np.array(["b"])), (A, np.where(A[7, 9] == A, 0, A)),
        (np.where(C > 0, -1e9, A), np.where(C > 0, -1e9, B)), (np.zeros(3), np.ones(3)),
    ],
)  # fmt: skip
def test_different_values_are_unmatched(reference, candidate):
    match = tk.match_outputs([reference], [candidate])
    assert (match.order, match.unmatched, match.code) == ((None,), (0,), None)
    with pytest.raises(tk.ToolkitError, match="unmatched"):
        match.apply([candidate])


def test_equal_outputs_are_ambiguous():
    match = tk.match_outputs([A, B, A], [B, A, A])
    assert (match.order, match.ambiguous) == ((None, 0, None), (0, 2)) and "ambiguous" in str(match)
    close = A * np.float32(1.00001)
    assert tk.match_outputs([A, close], [close, A]).order == (1, 0)
    assert tk.match_outputs([A, close], [x.astype("f2") for x in (close, A)]).ambiguous == (0, 1)


def test_every_kind_of_output():
    outputs = [
        np.array(["a", "b"]),
        [A, B],
        [{1: 0.5}],
        np.float32(3),
        np.empty((0, 2)),
        np.int32([1, 2]),
        A + 1j,
    ]
    candidate = outputs[::-1]
    candidate[1], candidate[-1] = np.int64([1, 2]), np.array(["a", "b"], object)
    assert tk.match_outputs(outputs, candidate).order == (6, 5, 4, 3, 2, 1, 0)


def test_the_printed_line_runs_whatever_the_names():
    names = ["a'] + boom + ['", "new\nline"]
    candidate = {names[0]: B, names[1]: A}
    scope = {"candidate": candidate}
    exec(tk.match_outputs({names[0]: A, names[1]: B}, candidate).code, scope)
    assert scope["fixed"][names[0]] is A


@pytest.mark.filterwarnings("ignore")
def test_a_real_torch_export_with_swapped_output_names(tmp_path):
    torch = pytest.importorskip("torch")

    class Detector(torch.nn.Linear):
        def forward(self, x):
            scores, boxes = super().forward(x).chunk(2, 1)
            return {"scores": scores.sigmoid(), "boxes": boxes}

    torch.manual_seed(0)
    detector, x, path = Detector(6, 8).eval(), torch.randn(5, 6), tmp_path / "detector.onnx"
    torch.onnx.export(detector, (x,), path, output_names=["boxes", "scores"], dynamo=False)
    exported = tk.Model(path).run(x)
    match = tk.match_outputs(detector(x), exported)
    assert set(match.mislabelled) == {"boxes", "scores"}
    assert np.allclose(match.apply(exported)["boxes"], detector(x)["boxes"].detach(), atol=1e-6)


def test_an_overflow_pairs_up_but_does_not_agree():
    wide = np.float32([7e4, 1e9, 1])
    for narrow in (tk.cast(wide, "float16"), tk.cast(wide, "e4m3")):
        match = tk.match_outputs([wide], [narrow])
        assert (
            match.order == match.overflowed == (0,)
            and not match.agrees
            and "overflow" in match.verdict
        )


def test_large_values_do_not_hide_errors_in_small_ones():
    detections = np.vstack(
        [RANDOM.uniform(0, 640, (4, 100)), RANDOM.uniform(0, 1, (80, 100))]
    ).astype("f4")
    half = detections.astype("f2")
    assert tk.match_outputs([detections], [half]).agrees
    half[4:] = 0
    assert tk.match_outputs([detections], [half]).unmatched
    assert tk.match_outputs([np.float32([1e6, 1, 2, 3])], [np.float32([1e6, 50, 2, 3])]).unmatched


def test_integers_are_exact_whatever_the_tolerance():
    assert tk.match_outputs([np.array([2054])], [np.array([2055])], tolerance=0.1).unmatched


def test_nested_tuples_are_flattened_and_shapes_are_shown():
    assert tk.match_outputs((A, (B, C)), [A, C, B]).order == (0, 2, 1)
    assert "(2, 1); the candidate's is (2,)" in repr(
        tk.match_outputs([np.ones((2, 1))], [np.ones(2)])
    )


def run(code, candidate):
    scope = {"candidate": candidate}
    exec(code, scope)
    return scope["fixed"]


@pytest.mark.parametrize(
    ("nested", "names"),
    [
        ([{"boxes": A, "scores": B, "masks": None}, C], ("0.boxes", "0.scores", "1")),
        ((A, [B, C]), ("0", "1.0", "1.1")),
        ({"head": {"a": A, "b": B}, "c": C}, ("head.a", "head.b", "c")),
        ({"y": A, "cache": deque([(B, C)])}, ("y", "cache.0.0", "cache.0.1")),
    ],
)
def test_nested_outputs_are_flattened_on_either_side(nested, names):
    match = tk.match_outputs(nested, [C, A, B])
    assert (match.order, match.reference_names) == ((1, 2, 0), names)
    back = tk.match_outputs([C, A, B], nested)
    for fixed in (run(back.code, nested), back.apply(nested)):
        assert list(map(id, fixed)) == [id(C), id(A), id(B)]


def test_a_real_cache_is_flattened():
    torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
    cache = transformers.DynamicCache()
    cache.update(*(torch.tensor(x)[None, None] for x in (B, C)), 0)
    match = tk.match_outputs({"logits": A, "past": cache}, [A, C[None, None], B[None, None]])
    assert match.order == (0, 2, 1)


def test_names_are_checked_through_a_path_or_said_not_to_be():
    named = {"scores": A, "boxes": B}
    assert tk.match_outputs([{"boxes": A, "scores": B}], named).mislabelled == ("scores", "boxes")
    assert "Names were not checked" in tk.match_outputs((A, B), named).verdict
    assert tk.match_outputs(named, named).verdict == "The same outputs, in the same order."


def test_flat_buffers_are_matched_with_their_reshape():
    flat = [B.ravel(), A.ravel()]
    match = tk.match_outputs([A, B], flat)
    assert match.order == (1, 0) and np.array_equal(run(match.code, flat), [A, B])
    assert match.apply([np.zeros(100)] * 2)[0].shape == (2, 50)
    assert not tk.match_outputs([A], [A.ravel()]).agrees
    assert tk.match_outputs([A, A.ravel()], [A.ravel(), A]).order == (1, 0)


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_half_precision_is_seen_inside_float32(half):
    match = tk.match_outputs([A], [tk.cast(tk.cast(A * 1.002, half), "float32")])
    assert match.agrees and f"went through {half}" in match.verdict
    assert not tk.match_outputs(
        [np.float32([129, 0.5, 255]) * 1.002], [np.float32([129, 0.5, 255])]
    ).agrees


def test_keys_of_any_kind_give_code_that_runs():
    candidate = {object(): B, np.int64(3): C, 7: A}
    assert run(tk.match_outputs([A, B, C], candidate).code, candidate)[1] is B
    assert run(tk.match_outputs([A], A).code, A)[0] is A


def test_an_unmatched_output_is_explained():
    match = tk.match_outputs({"a": A, "b": B}, {"x": B * 255, "y": A.T})
    assert [(j, found.kind) for j, found in match.suspects.values()] == [
        (1, "moved"),
        (0, "scaled"),
    ]
    assert "candidate['x'] / 255" in match.verdict and "feeds" not in match.verdict
    boxes = np.float32([[320, 240, 100, 80, 0.9], [500, 400, 60, 90, 0.8]])
    lost = tk.match_outputs([boxes], [(boxes * [1, 1, 1, 1, 0]).astype("f2")])
    assert not lost.agrees and "4 of axis 1" in lost.verdict and "feeds" not in lost.verdict


def test_many_outputs_of_one_shape_are_each_measured_once(monkeypatch):
    calls, measure = [], closeness.measure
    monkeypatch.setattr(closeness, "measure", lambda *given: calls.append(1) or measure(*given))
    outputs = list(RANDOM.normal(size=(300, 64)))
    assert tk.match_outputs(outputs, outputs[::-1]).order == tuple(range(299, -1, -1))
    assert len(calls) == 300
