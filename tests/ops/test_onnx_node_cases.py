"""The installed onnx package's own node tests, on the elements that ONNX defines."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import toolkit as tk
from tests import exact
from toolkit.ops.report import UNDEFINED

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = [
        case
        for case in collect_testcases(None)
        if "expanded" not in case.name
        and len(case.model.graph.node) == 1
        and case.model.graph.node[0].op_type in ("Cast", "CastLike", "BitCast", "Split", "Concat")
    ]


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def test_the_cases_were_found():
    assert len(CASES) >= 140


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node_case(device, case):
    (node,) = case.model.graph.node
    opset = case.model.opset_import[0].version
    given = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    ((inputs, wanted),) = case.data_sets
    inputs, wanted = list(map(as_array, inputs)), list(map(as_array, wanted))
    x, defined = inputs[0], ...

    if node.op_type == "Concat":
        results = [tk.cat(inputs, given["axis"], device=device)]
    elif node.op_type == "Split":
        how = {"sizes": inputs[1]} if inputs[1:] else {"parts": len(node.output)}
        rule = "onnx" if opset >= 18 else "equal"
        results = tk.split(x, axis=given.get("axis", 0), rule=rule, device=device, **how)
    elif node.op_type == "BitCast":
        results = [tk.bitcast(x, given["to"], device=device)]
    else:
        to = given["to"] if node.op_type == "Cast" else inputs[1].dtype
        options = {
            "saturate": given.get("saturate", 1),
            "round_mode": given.get("round_mode", b"up").decode(),
            "opset": opset,
        }
        results = [tk.cast(x, to, device=device, **options)]
        defined = tk.cast_report(x, to, **options).fates != UNDEFINED
        if (
            results[0].dtype.name == "float4_e2m1fn"
            and np.float32("nan").astype(results[0].dtype) != 6
        ):
            defined &= ~np.isnan(x)  # the expected values come from an ml_dtypes that gives -0

    for got, want in zip(results, wanted, strict=True):
        want = np.asarray(want)
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        pairs = zip(exact.values_of(got[defined]), exact.values_of(want[defined]), strict=True)
        assert all(exact.same(*pair) for pair in pairs), (got, want)
