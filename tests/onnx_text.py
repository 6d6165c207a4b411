"""Small ONNX models, written in ONNX's text syntax."""

import onnx


def model(text, opset=21, more_opsets=""):
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}{more_opsets}]> {text}'
    )
