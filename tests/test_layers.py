import ast
import subprocess
import sys
from pathlib import Path

import pytest

import toolkit as tk

ROOT = Path(tk.__file__).parent
# A folder may import from itself and from those before it. "" holds the package's loose files.
LAYERS = ["", "kernels", "ops", "scene", "moves", "models", "inference", "show", "compare", "tracing", "explore", "course", "bench", "cli"]  # fmt: skip
MODULES = [path.relative_to(ROOT) for path in sorted(ROOT.rglob("*.py"))]
ENTRANCES = {"__init__.py", "__main__.py"}


def imports(module):
    for node in ast.walk(ast.parse((ROOT / module).read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def layer(name):
    return LAYERS.index(name) if (ROOT / name).is_dir() else 0


def loaded_after(code):
    code = f"import sys, numpy as np, toolkit as tk; {code}; print(*sys.modules)"
    return {*subprocess.check_output([sys.executable, "-c", code], text=True).split()}


def test_imports_follow_the_layers():
    downward = [
        (str(module), ".".join(name))
        for module in MODULES
        for name in imports(module)
        if str(module) not in ENTRANCES
        and name[0] == "toolkit"
        and name[1:]
        and layer(name[1]) > layer(module.parts[0])
    ]
    assert downward == []


def test_importing_the_package_loads_nothing_heavy():
    heavy = {"numba", "matplotlib", "ipywidgets", "onnx", "onnxruntime", "ml_dtypes"}
    assert not heavy & loaded_after("pass")


def test_the_core_stands_alone():
    loaded = loaded_after(
        "x = tk.cat(tk.split(tk.cast(['1.5', '2'], 'e2m1'), 2)); tk.pack(x); tk.cast_report(x, 'int8')"
    )
    assert not {"matplotlib", "ipywidgets", "onnx", "onnxruntime", "PIL", "tqdm"} & loaded
    assert {name.split(".")[1] for name in loaded if name.startswith("toolkit.")} & {*LAYERS} == {"kernels", "ops"}  # fmt: skip


def test_a_check_and_a_first_picture_load_no_onnx():
    code = "tk.check('to_bgr', lambda x: x).picture.png; tk.show.tensor(tk.samples.photo()).png"
    assert not {"onnx", "onnxruntime"} & loaded_after(code)


@pytest.mark.parametrize("package", ["", "show", "explore", "compare", "bench"])
def test_every_public_name_is_documented_and_no_module_shadows_one(package):
    owner = getattr(tk, package) if package else tk
    for name in owner.__all__:
        assert getattr(owner, name).__doc__
        assert not callable(getattr(owner, name)) or not list((ROOT / package).glob(f"{name}.py"))
