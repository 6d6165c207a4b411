"""The installed onnx package's own node tests, on the elements that ONNX defines."""

import math
import warnings
from importlib import import_module

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as node_cases

import toolkit as tk
from tests import exact

MOVES = ("Cast", "CastLike", "BitCast", "Split", "Concat")
SCALINGS = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")


def cases_of(operators):
    """onnx builds an operator's cases when its module is imported. All of them would take long."""
    with warnings.catch_warnings(action="ignore"):
        for operator in operators:
            import_module(f"{node_cases.__name__}.{operator.lower()}")
    return [
        case
        for case in node_cases._NodeTestCases
        if "expanded" not in case.name
        and len(case.model.graph.node) == 1
        and case.model.graph.node[0].op_type in operators
    ]


CASES, SCALED = cases_of(MOVES), cases_of(SCALINGS)


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def is_defined(value, to):
    """By the words of ONNX's Cast, and not by asking the code under test."""
    if to in exact.INTEGERS and isinstance(value, float):
        low, high = exact.integer_range(to)
        return math.isfinite(value) and low <= (round(value) if high < 16 else int(value)) <= high
    if value != value:  # for float4, the expected value depends on the version of ml_dtypes
        return to[:6] not in ("float6", "float4")
    return to != "float8_e8m0fnu" or not exact.is_negative(value)


def test_the_cases_were_found():
    assert len(CASES) >= 140 and len(SCALED) >= 27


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
        defined = np.reshape(
            [is_defined(v, wanted[0].dtype.name) for v in exact.values_of(x)], x.shape
        )
        assert defined.any()

    for got, want in zip(results, wanted, strict=True):
        want = np.asarray(want)
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        pairs = zip(exact.values_of(got[defined]), exact.values_of(want[defined]), strict=True)
        assert all(exact.same(*pair) for pair in pairs), (got, want)


@pytest.mark.parametrize("case", SCALED, ids=lambda case: case.name)
def test_scaled_node_case(device, case):
    (node,) = case.model.graph.node
    given = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    inputs, wanted = ([np.asarray(as_array(x)) for x in side] for side in case.data_sets[0])
    x, scale, zero_point = [*inputs, None, None][:3]
    how = (
        {"axis": given.get("axis", 1), "block": given.get("block_size")}
        if np.size(scale) > 1
        else {}
    )
    if node.op_type == "DynamicQuantizeLinear":
        q = tk.quantize(x, "uint8", device=device)
        results = [q.values, q.scale, q.zero_point]
    elif node.op_type == "QuantizeLinear":
        results = [
            tk.quantize(
                x, wanted[0].dtype, scale=scale, zero_point=zero_point, device=device, **how
            ).values
        ]
    else:
        results = [
            tk.dequantize(tk.Quantized(x, scale, zero_point, **how), scale.dtype, device=device)
        ]
    for got, want in zip(results, wanted, strict=True):
        assert (got.dtype, got.shape, exact.values_of(got)) == (
            want.dtype,
            want.shape,
            exact.values_of(want),
        )
