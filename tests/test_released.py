"""Programs written against the release c1ccea2 keep working.

released.json holds what `surface()` gave there. It may grow with a new release, and never shrink.
"""

import argparse
import inspect
import json
import pickle
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import toolkit as tk

RELEASED = Path(__file__).with_name("released.json")


def copy(x, out):
    out[0] = x[0]


def examples():
    """One of each thing that the public functions return."""
    model, images = tk.samples.model(), tk.samples.digits().images[:2]
    outputs, inspection = model.run(images), tk.inspect(tk.samples.broken_export(), images)
    audit, trace = tk.audit(model, images, "int8"), tk.trace(copy, 1, 2, np.ones(2), np.ones(2))
    with tk.Pipeline([images]) as pipeline:
        batch = pipeline.run()[0]
    return {
        "Model": model, "Port": model.inputs[0], "Outputs": outputs, "Pipeline": pipeline, "Event": pipeline.events[0],
        "TensorList": batch, "Match": tk.match_outputs(outputs, outputs), "Diff": tk.diff(model, model, images),
        "Inspection": inspection, "Node": inspection.nodes[0], "Audit": audit, "Finding": audit.findings[0],
        "CastReport": tk.cast_report([1], "int8"), "Picture": tk.show.split([1], 1), "Trial": tk.compare.cat([[1]]).result[0],
        "Trace": trace, "Fault": trace.faults[0], "Traffic": trace.traffic[0], "Access": trace.accesses[0],
        "Verdict": tk.check("strides", 1), "Format": tk.formats.FORMATS["int8"], "ToolkitError": tk.ToolkitError("x"),
        "Case": tk.bench.CASES["uint8 to float32"], "Results": tk.bench.run("uint8 to float32", size=9, repeats=1),
        **{f"explore.{name}()": getattr(tk.explore, name)() for name in ("split", "cat", "cast", "bits", "outputs", "pipeline", "nodes")},
    }  # fmt: skip


def parameters(value):
    """Each as [name, kind, default]. None for what is not called."""
    if not (
        inspect.isfunction(value)
        or inspect.ismethod(value)
        or (inspect.isclass(value) and value is not tk.ToolkitError)
    ):
        return None
    return [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in inspect.signature(value).parameters.values()]  # fmt: skip


def surface():
    owners = {
        "tk": tk,
        **{f"tk.{name}": getattr(tk, name) for name in ("show", "explore", "compare", "bench")},
    }
    found = {
        f"{path}.{name}": getattr(owner, name)
        for path, owner in owners.items()
        for name in owner.__all__
    }
    for module in (tk.samples, import_module("toolkit.kernels.rules")):
        own = [
            n
            for n, v in vars(module).items()
            if n.isupper() or getattr(v, "__module__", "") == module.__name__
        ]
        found |= {
            f"{module.__name__}.{name}": getattr(module, name) for name in own if name[0] != "_"
        }
    found["toolkit.kernels.cpu.copy_order"] = __import__(
        "toolkit.kernels.cpu"
    ).kernels.cpu.copy_order
    for kind, example in examples().items():
        names = (
            ["controls", "code", "picture"]
            if kind.startswith("explore")
            else {*dir(example)} - {*dir(ValueError), *dir(tuple)}
        )
        found |= {f"{kind}.{name}": getattr(example, name) for name in names if name[0] != "_"}
        found |= {f"{kind}.controls[{name}]": None for name in getattr(example, "controls", ())}
    (commands,) = [
        a
        for a in import_module("toolkit.cli")._parser()._actions
        if isinstance(a, argparse._SubParsersAction)
    ]
    for name, command in commands.choices.items():
        found |= {f"tensorglass {name} {flag}": None for flag in command._option_string_actions}
    found |= {f"FORMATS[{name}]": None for name in tk.formats.FORMATS}
    found |= {f"CASES[{name}]": None for name in tk.bench.CASES}
    found |= {
        f"exercise {name}": None for name in import_module("toolkit.course.source").exercises()
    }
    return {name: parameters(value) for name, value in sorted(found.items())}


def takes_every_old_call(old, new):
    def by_position(listed):
        return [p[0] for p in listed if p[1] == "POSITIONAL_OR_KEYWORD"]

    now, kinds = {name: default for name, _, default in new}, {kind for _, kind, _ in new}
    return (
        by_position(new)[: len(by_position(old))] == by_position(old)
        and all(kind in kinds if kind.startswith("VAR") else name in now and default in (None, now[name]) for name, kind, default in old)
        and all(default or kind.startswith("VAR") or name in [p[0] for p in old] for name, kind, default in new)
    )  # fmt: skip


@pytest.mark.filterwarnings("ignore")
def test_every_released_name_argument_and_flag_is_still_there():
    released, now = json.loads(RELEASED.read_text("utf-8")), surface()
    assert [name for name in released if name not in now] == []
    assert {name: now[name] for name, old in released.items() if old and not takes_every_old_call(old, now[name] or [])} == {}  # fmt: skip


def test_a_released_rule_is_still_a_plain_function():
    assert tk.kernels.rules.float32_to_bfloat16(0x3F818000, None) == 0x3F82


def test_a_released_pickle_of_outputs_opens():
    outputs = pickle.loads(b"ctoolkit.inference.outputs\nOutputs\n((I1\nI2\nt(Va\nVb\nttR.")
    assert type(outputs) is tk.Outputs and dict(outputs) == {"a": 1, "b": 2}
