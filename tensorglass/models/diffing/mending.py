"""Writes a copy of a model with other outputs. It never overwrites a file."""

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

import onnx

from toolkit.errors import brief, refusal
from toolkit.inference.onnx_files import OnnxFile, external_locations, subgraphs

Checked = TypeVar("Checked")


def with_outputs(model: onnx.ModelProto, outputs: Sequence[tuple[str, str]]) -> onnx.ModelProto:
    """A copy that gives each (tensor, new name) in turn, and then any other outputs that it had."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    graph, new = copy.graph, dict(outputs)
    if fed := {info.name for info in graph.input} & {
        n for pair in outputs if len({*pair}) > 1 for n in pair
    }:
        raise refusal("mend", f"{brief(min(fed))} is an input too.", "Rename it in the export.")
    for name in {*new.values()} - {*new}:  # an inner tensor may hold a name that is needed
        new[name] = f"{name} (before the mend)"
    places = {tensor: k for k, (tensor, _) in enumerate(outputs)}
    graph.output.sort(key=lambda info: places.get(info.name, len(places)))
    _rename(graph, new)
    return copy


def _rename(graph: onnx.GraphProto, new: Mapping[str, str]) -> None:
    for named in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
        named.name = new.get(named.name, named.name)
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [new.get(name, name) for name in names]
        for _, inner in subgraphs(node):
            _rename(inner, new)


def write_new(
    path: str | os.PathLike[str], file: OnnxFile, check: Callable[[Path], Checked]
) -> Checked:
    """External data gets files of its own. If anything fails, all that was written is removed."""
    if not isinstance(path, str | os.PathLike):
        raise refusal("mend", f"the path is {brief(path)}.", "Pass a new file's path.")
    target = Path(path).expanduser()
    places = external_locations(file.proto)
    sources = dict.fromkeys(entry.value for entry in places)
    copies = {old: f"{target.name}.data{k or ''}" for k, old in enumerate(sources)}
    for entry in places:
        entry.value = copies[entry.value]
    with ExitStack() as undo:
        try:
            with target.open("xb") as stream:
                undo.callback(target.unlink)
                stream.write(file.proto.SerializeToString())
            for old, new in copies.items():
                assert file.path
                with (
                    (file.path.parent / old).open("rb") as data,
                    target.with_name(new).open("xb") as stream,
                ):
                    undo.callback(target.with_name(new).unlink)
                    shutil.copyfileobj(data, stream)
        except FileExistsError as error:
            raise refusal(
                "mend", f"that would overwrite {error.filename}.", "Choose another name."
            ) from None
        except OSError as error:
            raise refusal(
                "mend", f"cannot write {target}: {error.strerror}.", "Choose another place."
            ) from None
        checked = check(target)
        undo.pop_all()
    return checked
