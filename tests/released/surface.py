"""Everything that a release offers to a program. Run it to write the record of a new release."""

import argparse
import inspect
import json
from importlib import import_module

import numpy as np

import toolkit as tk

# What lessons and handed-out notebooks import by path.
PATHS = [
    "toolkit.bench:run",
    "toolkit.cli:main",
    "toolkit.compare:split",
    "toolkit.course.source:adopt",
    "toolkit.course.ticks:progress",
    "toolkit.explore:split",
    "toolkit.formats:BLOCK_FORMATS",
    "toolkit.formats:FORMATS",
    "toolkit.kernels.cast:cast_kernel",
    "toolkit.kernels.copy:copy_kernel",
    "toolkit.kernels.cuda.cast:cast_kernel",
    "toolkit.kernels.routes:route",
    "toolkit.samples:digits",
    "toolkit.show:split",
]


def copy(x, out):
    out[0] = x[0]


def halves(x):
    left, right = np.split(x, 2, axis=1)
    return left, right


def examples():
    """One of each thing that the public functions return."""
    model, images = tk.samples.model(), tk.samples.digits().images[:2]
    outputs, inspection = model.run(images), tk.inspect(tk.samples.broken_export(), images)
    audit, trace = tk.audit(model, images, "int8"), tk.trace(copy, 1, 2, np.ones(2), np.ones(2))
    with tk.Pipeline([images]) as pipeline:
        batch = pipeline.run()[0]
    flow, wrong = (
        tk.follow(halves, np.zeros((2, 4))),
        tk.diff(model, tk.samples.broken_export(), images),
    )
    results = tk.bench.run("uint8 to float32", size=9, repeats=1)
    return {
        "Model": model, "Port": model.inputs[0], "Outputs": outputs, "Pipeline": pipeline, "Event": pipeline.events[0],
        "TensorList": batch, "Match": tk.match_outputs(outputs, outputs), "Diff": tk.diff(model, model, images),
        "Inspection": inspection, "Node": inspection.nodes[0], "Audit": audit, "Finding": audit.findings[0],
        "CastReport": tk.cast_report([1], "int8"), "Picture": tk.show.split([1], 1), "Trial": tk.compare.cat([[1]]).result[0],
        "Trace": trace, "Fault": trace.faults[0], "Traffic": trace.traffic[0], "Access": trace.accesses[0],
        "Verdict": tk.check("strides", 1), "Format": tk.formats.FORMATS["int8"], "ToolkitError": tk.ToolkitError("x"),
        "Case": tk.bench.CASES["uint8 to float32"], "Results": results,
        "Timing": results.timings["uint8 to float32"]["Tensorglass"], "Scalings": tk.bench.quantizing(1024),
        "Quantized": tk.quantize(np.ones(32, np.float32), "mxfp4"), "BlockFormat": tk.formats.BLOCK_FORMATS["mxfp4"],
        "Explanation": tk.explain(np.arange(4), np.arange(4)[::-1]), "Flow": flow, "Step": flow.steps[0],
        "First": wrong.first, "Pair": wrong.pairs[0], "Closeness": tk.match_outputs(outputs, outputs).closeness[0],
        **{f"explore.{name}()": getattr(tk.explore, name)() for name in ("split", "cat", "cast", "bits", "outputs", "pipeline", "nodes", "quantize")},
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
    for path in ("toolkit.samples", "toolkit.kernels.rules"):
        module = import_module(path)
        own = [
            n
            for n, v in vars(module).items()
            if n.isupper() or getattr(v, "__module__", "") == module.__name__
        ]
        found |= {f"{path}.{name}": getattr(module, name) for name in own if name[0] != "_"}
    found["toolkit.kernels.cpu.copy_order"] = __import__(
        "toolkit.kernels.cpu"
    ).kernels.cpu.copy_order
    for path in PATHS:
        module, name = path.split(":")
        found[path] = getattr(import_module(module), name)
    found |= {f"BLOCK_FORMATS[{name}]": None for name in tk.formats.BLOCK_FORMATS}
    for kind, example in examples().items():
        names = (
            ["controls", "code", "picture", "close"]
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


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in surface().items())
    print("{", ",\n".join(lines), "}", sep="\n")
