"""An ONNX model's weights. The node that reads a quantised one says which scales are its own."""

from collections import ChainMap, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from tensorglass.checkpoints.onnx_outline import Span, read_outline
from tensorglass.checkpoints.stored import (
    DataFile,
    StoredTensor,
    Tensors,
    unknown_layout,
    unpack_codes,
)
from toolkit.formats import BY_ONNX_NUMBER, FORMATS
from toolkit.inference.onnx_files import OnnxFile, check_model
from toolkit.inference.onnx_graphs import subgraphs
from toolkit.ops.quantize import dequantize
from toolkit.ops.quantized import Quantized, scale_shape

# Operators that take a weight with its scale and zero point: the three inputs' places, and the
# axis that has a scale for each index.
_SCALED_INPUTS = {
    "QLinearMatMul": [(0, 1, 2, -2), (3, 4, 5, -1)],
    "QLinearConv": [(3, 4, 5, 0)],
    "QLinearAdd": [(0, 1, 2, -1), (3, 4, 5, -1)],
    "QLinearMul": [(0, 1, 2, -1), (3, 4, 5, -1)],
    "QGemm": [(3, 4, 5, -1)],
    "QAttention": [(1, 4, 7, -1)],
    "DynamicQuantizeMatMul": [(1, 2, 3, -1)],
    "MatMulIntegerToFloat": [(1, 3, 5, -1)],
}
# An int32 bias, and the two scales whose product is its own.
_BIAS_INPUTS = {"QLinearConv": (8, 1, 4), "QGemm": (6, 1, 4)}
# These pick or move elements, so a scale for the whole tensor can come after them.
_MOVES = ("Gather", "Transpose", "Reshape", "Slice", "Squeeze", "Unsqueeze", "Identity")


def open_onnx(file: DataFile, dequantize: bool) -> Tensors:
    """Every initializer, and every Constant that holds several floats or a quantised weight."""
    try:
        with file.path.open("rb") as stream:
            proto, places = read_outline(stream)
    except DecodeError as error:
        raise file.damaged(error) from None
    model = OnnxFile(proto, file.path)
    check_model(file.call, model)
    weights = _Weights(file, model, dequantize)
    weights.add_graph(proto.graph, ChainMap(), places)
    return weights.listed()


@dataclass
class _Weights:
    """What has been found so far. A tensor's key is its name, unless another graph took that."""

    file: DataFile
    model: OnnxFile
    dequantize: bool
    stored: Tensors = field(default_factory=dict)
    decoded: Tensors = field(default_factory=dict)
    scales_of: Tensors = field(default_factory=dict)  # by the key of each decoded weight
    hidden: set[str] = field(default_factory=set)  # scales, zero points and small constants
    data_files: dict[str, DataFile] = field(default_factory=dict)

    def listed(self) -> Tensors:
        shown = {key: x for key, x in self.stored.items() if key not in self.hidden}
        return shown | self.decoded

    def add_graph(
        self, graph: onnx.GraphProto, outer: ChainMap[str, str], places: dict[str, Span]
    ) -> None:
        """`outer` maps the names that the enclosing graphs store to their keys."""
        keys = outer.new_child()

        def add(name: str, tensor: StoredTensor) -> str:
            key = name
            while key in self.stored:
                key = f"{graph.name}/{key}"
            keys[name], self.stored[key] = key, tensor
            return key

        for tensor in graph.initializer:
            add(tensor.name, self._tensor(tensor, places.get(tensor.name)))
        for sparse in graph.sparse_initializer:
            add(sparse.values.name, self._sparse(sparse))
        decoder = _Decoder(self, graph, keys)
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute[0].HasField("t"):
                constant = self._tensor(node.attribute[0].t, None)
                key = add(node.output[0], constant)
                if prod(constant.shape) < 2 or constant.stored_as in ("int64", "int32", "bool"):
                    self.hidden.add(key)
            elif node.op_type == "Identity" and node.input[0] in keys:
                keys[node.output[0]] = keys[node.input[0]]
        for node in graph.node:
            if self.dequantize:
                decoder.visit(node)
            for _, inner in subgraphs(node):
                self.add_graph(inner, keys, {})

    def _tensor(self, tensor: onnx.TensorProto, place: Span | None) -> StoredTensor:
        shape, fmt = tuple(tensor.dims), BY_ONNX_NUMBER.get(tensor.data_type)
        dtype = fmt.dtype if fmt else onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            entry = {pair.key: pair.value for pair in tensor.external_data}
            name = entry["location"]
            if name not in self.data_files:
                self.data_files[name] = DataFile(self.file.call, self.file.path.parent / name)
            return self.data_files[name].tensor(int(entry.get("offset", 0)), dtype, shape)
        if place is None:
            return StoredTensor(shape, dtype.name, lambda: np.array(self.model.read(tensor)))
        bits = fmt.bits if fmt else 8 * dtype.itemsize
        if place.stop - place.start != -(-prod(shape) * bits // 8):
            raise self.file.damaged(f"the data of {tensor.name!r} does not fit its shape")
        return self.file.tensor(place.start, dtype, shape)

    def _sparse(self, sparse: onnx.SparseTensorProto) -> StoredTensor:
        values, shape = self._tensor(sparse.values, None), tuple(sparse.dims)

        def read() -> np.ndarray:
            given, indices = values.read(), self.model.read(sparse.indices)
            dense = np.zeros(shape, given.dtype)
            flat = indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), shape)
            dense.flat[flat] = given
            return dense

        return StoredTensor(shape, f"sparse {values.stored_as}", read)


class _Decoder:
    """Finds the quantised weights that one graph's nodes read."""

    def __init__(self, weights: _Weights, graph: onnx.GraphProto, keys: ChainMap[str, str]) -> None:
        self.weights, self.keys = weights, keys
        self.producers = {name: node for node in graph.node for name in node.output}
        self.consumers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in graph.node:
            for name in node.input:
                self.consumers[name].append(node)

    def visit(self, node: onnx.NodeProto) -> None:
        """Decode each quantised weight that `node` reads. One that cannot be is an error."""
        inputs = defaultdict(str, enumerate(node.input))  # one that is left out has no name
        options = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        operator = node.op_type
        if operator == "DequantizeLinear":
            self._dequantize_linear(node, inputs, options)
        elif operator == "QuantizeLinear":
            self._hide(inputs[1], inputs[2])
        elif operator in ("MatMulInteger", "ConvInteger"):
            axis = 0 if operator == "ConvInteger" else -1
            for place, along in ((0, -2), (1, axis)):
                if inputs[place] in self.keys:
                    self._add(inputs[place], [self._later_scale(node)], inputs[place + 2], along)
        elif operator == "MatMulNBits":
            self._matmul_nbits(inputs, options)
        elif operator == "GatherBlockQuantized":
            self._gather_blocks(inputs, options)
        for values, scale, zero, axis in _SCALED_INPUTS.get(operator, []):
            if inputs[values] in self.keys:
                axis = 0 if options.get("transB") else axis
                self._add(inputs[values], [inputs[scale]], inputs[zero], axis)
        if operator in _BIAS_INPUTS:
            bias, *scales = (inputs[place] for place in _BIAS_INPUTS[operator])
            if bias in self.keys:
                self._add(bias, scales, "", 0)
        if node.domain == "com.microsoft":
            self._refuse_undecoded(node)

    def _dequantize_linear(
        self, node: onnx.NodeProto, inputs: dict[int, str], options: dict[str, Any]
    ) -> None:
        self._hide(inputs[1], inputs[2])
        source = inputs[0]
        while source not in self.keys and source in self.producers:
            if self.producers[source].op_type not in _MOVES:
                break
            source = self.producers[source].input[0]
        if source not in self.keys:
            return  # an activation
        if source != inputs[0] and prod(self._part(source, inputs[1]).shape) > 1:
            raise unknown_layout(source, "it is moved before its scales are applied")
        self._add(source, [inputs[1]], inputs[2], options.get("axis", 1), options.get("block_size"))
        if source == inputs[0]:  # the result may be another weight's scales, as in NVFP4
            self.keys[node.output[0]] = self.keys[source]

    def _later_scale(self, product: onnx.NodeProto) -> str:
        """An integer product is cast to float, and multiplied by (input's scale * weight's)."""
        for cast in self.consumers[product.output[0]]:
            for multiply in self.consumers[cast.output[0]] if cast.op_type == "Cast" else []:
                for factor in multiply.input if multiply.op_type == "Mul" else []:
                    both = self.producers.get(factor)
                    if both is not None and both.op_type == "Mul":
                        stored = [name for name in both.input if name in self.keys]
                        if len(stored) == 1:
                            return stored[0]
        return ""

    def _add(
        self, name: str, scales: Sequence[str], zero: str, axis: int, block: int | None = None
    ) -> None:
        """A weight whose values are stored one to an element. Its scale is `scales` multiplied."""
        values = self.weights.stored[self.keys[name]]
        factors = [self._part(name, scale) for scale in scales]
        zeros = self._part(name, zero) if zero else None
        count = max(prod(factor.shape) for factor in factors)
        along = None if count == 1 and not block else axis % max(len(values.shape), 1)
        shape = scale_shape(values.shape, along, block or None)
        if prod(shape) != count:
            raise unknown_layout(name, f"it has shape {values.shape}, and {count} scales")

        def read() -> np.ndarray:
            scale = np.reshape(prod(x.read().astype(np.float32) for x in factors), shape)
            zero_point = None
            if zeros is not None:
                zero_point = zeros.read().reshape(shape if prod(zeros.shape) > 1 else ())
            return dequantize(Quantized(values.read(), scale, zero_point, along, block or None))

        self._record(name, scales[-1], StoredTensor(values.shape, f"ONNX {values.stored_as}", read))

    def _matmul_nbits(self, inputs: dict[int, str], options: dict[str, Any]) -> None:
        """The weight is (N, K), as in torch, and not (K, N) as in the MatMul that this replaced."""
        if inputs[4] or options.get("weight_prepacked"):
            raise unknown_layout(inputs[1], "its MatMulNBits has g_idx or weight_prepacked")
        self._add_packed(inputs, 1, (options["N"], options["K"]), options)

    def _gather_blocks(self, inputs: dict[int, str], options: dict[str, Any]) -> None:
        table, axis = self._part(inputs[0], inputs[0]), options.get("quantize_axis", 1)
        if table.stored_as != "uint8":
            self._add(inputs[0], [inputs[2]], inputs[3], axis, options.get("block_size", 128))
        elif len(table.shape) == 2 and axis in (1, -1):
            rows, row_bytes = table.shape
            self._add_packed(inputs, 0, (rows, row_bytes * 8 // options.get("bits", 4)), options)

    def _add_packed(
        self, inputs: dict[int, str], place: int, shape: tuple[int, int], options: dict[str, Any]
    ) -> None:
        """Rows of unsigned codes packed into bytes. Inputs 2 and 3 are scales and zero points."""
        name, (rows, length) = inputs[place], shape
        bits, block = options.get("bits", 4), options.get("block_size", 128)
        packed, scales = self._part(name, name), self._part(name, inputs[2])
        zeros = self._part(name, inputs[3]) if inputs[3] else None
        blocks = -(-length // block)
        if prod(scales.shape) != rows * blocks or prod(packed.shape) * 8 < rows * length * bits:
            raise unknown_layout(name, f"its data and scales do not fit the shape {shape}")

        def read() -> np.ndarray:
            codes = unpack_codes(packed.read().reshape(rows, -1), bits, length)
            scale = scales.read().reshape(rows, blocks)
            scaled = partial(Quantized, scale=scale, block=block)
            if zeros is None:
                return dequantize(scaled(codes, zero_point=1 << (bits - 1)))
            zero_point = zeros.read().reshape(rows, -1)
            if zeros.stored_as == "uint8":
                return dequantize(scaled(codes, zero_point=unpack_codes(zero_point, bits, blocks)))
            # A float zero point need not be whole, so it is taken off afterwards.
            offsets = zero_point.astype(np.float32) * scale.astype(np.float32)
            return dequantize(scaled(codes)) - offsets.repeat(block, axis=1)[:, :length]

        self._record(name, inputs[2], StoredTensor(shape, f"ONNX Runtime int{bits}", read))

    def _part(self, weight: str, name: str) -> StoredTensor:
        """A stored tensor that `weight` is decoded from, and which is then not listed itself."""
        if name not in self.keys:
            raise unknown_layout(weight, "its scale or zero point is not found in the file")
        key = self.keys[name]
        self.weights.hidden.add(key)
        if name != weight and key in self.weights.decoded:
            self.weights.stored[key] = self.weights.decoded.pop(key)
        return self.weights.stored[key]

    def _hide(self, *names: str) -> None:
        self.weights.hidden.update(self.keys[name] for name in names if name in self.keys)

    def _record(self, name: str, scale: str, tensor: StoredTensor) -> None:
        """Several nodes may read one weight, but they must agree on what it stands for."""
        key, scales = self.keys[name], self.weights.stored[self.keys[scale]]
        first = self.weights.scales_of.setdefault(key, scales)
        if first is not scales and not np.array_equal(first.read().ravel(), scales.read().ravel()):
            raise unknown_layout(name, "two nodes read it with different scales")
        self.weights.decoded.setdefault(key, tensor)

    def _refuse_undecoded(self, node: onnx.NodeProto) -> None:
        """Narrow integers in one of ONNX Runtime's own operators are a quantised weight."""
        for key in (self.keys[name] for name in node.input if name in self.keys):
            tensor = self.weights.stored[key]
            fmt = FORMATS.get(tensor.stored_as)
            is_known = key in self.weights.decoded or key in self.weights.hidden
            if fmt and fmt.is_integer and fmt.bits <= 8 and prod(tensor.shape) > 1 and not is_known:
                raise unknown_layout(key, f"it is read by a {node.op_type} node")
