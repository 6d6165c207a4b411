"""Parses an ONNX file without its weights, which the onnx package would read all at once.

A protobuf message is a run of fields, each with a number and, if it is long, a length. So the
`raw_data` of each initializer can be stepped over, and its place in the file noted for later.
"""

from collections.abc import Iterator
from typing import IO, NamedTuple

import onnx
from google.protobuf.message import DecodeError

# Protobuf's wire types.
_VARINT, _HAS_LENGTH, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}
_LONGEST_VARINT = 10  # bytes


class Span(NamedTuple):
    start: int
    stop: int


def read_outline(stream: IO[bytes]) -> tuple[onnx.ModelProto, dict[str, Span]]:
    """The model with no data in its initializers, and where in the file each one's data lies."""
    model, places = onnx.ModelProto(), {}
    whole = Span(0, stream.seek(0, 2))
    for graph in _merge_all_but(stream, whole, model, "graph"):
        for initializer in _merge_all_but(stream, graph, model.graph, "initializer"):
            tensor = model.graph.initializer.add()
            for data in _merge_all_but(stream, initializer, tensor, "raw_data"):
                places[tensor.name] = data
    return model, places


def _merge_all_but(
    stream: IO[bytes],
    span: Span,
    message: onnx.ModelProto | onnx.GraphProto | onnx.TensorProto,
    skipped: str,
) -> list[Span]:
    """Parse `span` into `message`, but for one field. Returns where that field's contents lie."""
    skipped_number, left = message.DESCRIPTOR.fields_by_name[skipped].number, []
    for number, start, content in _fields(stream, span):
        if number == skipped_number:
            left.append(content)
        else:
            stream.seek(start)
            message.MergeFromString(stream.read(content.stop - start))
    return left


def _fields(stream: IO[bytes], span: Span) -> Iterator[tuple[int, int, Span]]:
    """Each field's number, where it starts, and where its content lies."""
    start = span.start
    while start < span.stop:
        stream.seek(start)
        number, wire_type = divmod(_varint(stream), 8)
        if wire_type == _HAS_LENGTH:
            length = _varint(stream)
        elif wire_type in _FIXED_BYTES:
            length = _FIXED_BYTES[wire_type]
        elif wire_type == _VARINT:
            _varint(stream)
            length = 0
        else:
            raise DecodeError("it is not in ONNX's encoding")
        content = Span(stream.tell(), stream.tell() + length)
        if content.stop > span.stop:
            raise DecodeError(f"{content.stop - span.stop:,} bytes are missing")
        yield number, start, content
        start = content.stop


def _varint(stream: IO[bytes]) -> int:
    """Seven bits in each byte, lowest first. The top bit says that more follow."""
    number = 0
    for place in range(_LONGEST_VARINT):
        if not (byte := stream.read(1)):
            break
        number |= (byte[0] & 0x7F) << (7 * place)
        if byte[0] < 0x80:
            return number
    raise DecodeError("a number in it does not end")
