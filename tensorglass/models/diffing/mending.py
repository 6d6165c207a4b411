"""Writes a copy of a model with other outputs. It never overwrites a file."""

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

import onnx

from toolkit.errors import brief, refusal
from toolkit.inference.onnx_files import OnnxFile, external_locations
from toolkit.inference.onnx_graphs import Scope, walk

Checked = TypeVar("Checked")


def with_outputs(model: onnx.ModelProto, outputs: Sequence[tuple[str, str]]) -> onnx.ModelProto:
    """A copy that gives each (tensor, new name) in turn, and then any other outputs that it had."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    graph, new_names = copy.graph, dict(outputs)
    changing = {name for old, new in outputs if old != new for name in (old, new)}
    if fed := changing & {info.name for info in graph.input}:
        raise refusal("mend", f"{brief(min(fed))} is an input too.", "Rename it in the export.")
    for name in set(new_names.values()) - set(new_names):  # an inner tensor may have that name
        new_names[name] = f"{name} (before the mend)"
    places = {tensor: k for k, (tensor, _) in enumerate(outputs)}
    graph.output.sort(key=lambda info: places.get(info.name, len(places)))
    _rename(graph, new_names)
    return copy


def _rename(main: onnx.GraphProto, new_names: Mapping[str, str]) -> None:
    """Rename tensors wherever they are made, read or declared, in subgraphs too."""
    graphs = [main]
    for visit in walk(Scope(main)):
        graphs += [scope.graph for scope in visit.inner]
        for names in (visit.node.input, visit.node.output):
            names[:] = [new_names.get(name, name) for name in names]
    for graph in graphs:
        for named in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
            named.name = new_names.get(named.name, named.name)


def write_new(
    path: str | os.PathLike[str], file: OnnxFile, check: Callable[[Path], Checked]
) -> Checked:
    """Write a model, with files of its own for its external data, and then `check` it.

    If anything fails, all that was written is removed.
    """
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
