import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import toolkit as tk
from tests import exact
from tests.tensors import tensors
from toolkit.ops.report import FATES

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize(
    ("x", "to", "options", "fates"),
    [
        ([1, 0.3, 464, 465, INF, 1e-9, NAN], "e4m3", {}, "exact rounded rounded saturated saturated flushed exact"),
        ([500, INF], "e4m3", {"saturate": False}, "overflowed overflowed"),
        (np.float32([-3.4e38, -INF, 65519, 65520]), "float16", {}, "overflowed exact rounded overflowed"),
        (np.float32([NAN, INF, 3e9, 1.5, -2**31]), "int32", {}, "undefined undefined undefined rounded exact"),
        ([7.4, 7.5, -8.5], "int4", {}, "rounded undefined rounded"),
        ([255, 256, -1], "uint8", {}, "exact wrapped wrapped"),
        ([2**53, 2**53 + 1], "float64", {}, "exact rounded"),
        ([2**63 - 1, -(2**63)], "uint64", {}, "exact wrapped"),
        ([-2.0, 3, 0, 4], "e8m0", {}, "undefined rounded saturated exact"),
        ([NAN], "e2m3", {}, "undefined"),
        ([0, 1, 2], "bool", {}, "exact exact rounded"),
        (["100.5", "1e3"], "int32", {}, "undefined exact"),
        (["0.1", "0.5", "1e999", "1e-999", "nan"], "float64", {}, "rounded exact overflowed flushed exact"),
        ([0.1], "string", {}, "exact"),
    ],
)  # fmt: skip
def test_fates(x, to, options, fates):
    report = tk.cast_report(x, to, **options)
    assert [FATES[fate] for fate in report.fates] == fates.split()
    assert report.counts == {fate: fates.split().count(fate) for fate in FATES}


@given(x=tensors(exact.NUMERIC, least_rank=0), to=st.sampled_from(exact.NUMERIC))
def test_exact_means_unchanged_and_counts_add_up(x, to):
    report = tk.cast_report(x, to)
    assert sum(report.counts.values()) == x.size
    pairs = zip(exact.values_of(x), exact.values_of(tk.cast(x, to)), strict=True)
    for (before, after), fate in zip(pairs, report.fates.flat, strict=True):
        unchanged = before == after or (before != before and after != after)
        assert (FATES[fate] == "exact") == unchanged


def test_errors_and_worst_elements_cover_a_large_tensor():
    x = np.ones((300, 400), np.float32)
    x[0, 1], x[200, 3], x[299, 399] = 1.0001, 2049, 1e9
    report = tk.cast_report(x, "float16")
    assert report.worst == ((299, 399), (200, 3), (0, 1))
    assert (report.max_abs_error, report.max_rel_error) == (1, 1 / 2049)
