"""Who may import whom, by a statement, by a string, or through the table of public names."""

import ast
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import tensorglass
import toolkit as tk

ROOT = Path(tk.__file__).parents[1]
# Each may import from itself and from those before it. A package's name stands for its loose files.
LAYERS = [
    "toolkit",
    "toolkit.kernels",
    "toolkit.ops",
    "toolkit.inference",
    "tensorglass",
    "tensorglass.scene",
    "tensorglass.explaining",
    "tensorglass.show",
    "tensorglass.compare",
    "tensorglass.explore",
    "tensorglass.following",
    "tensorglass.checkpoints",
    "tensorglass.models",
    "tensorglass.cuda_trace",
    "tensorglass.course",
    "tensorglass.bench",
    "tensorglass.cli",
]
# These only gather public names, from wherever they are.
FRONTS = [
    "toolkit/__init__.py",
    "toolkit/__main__.py",
    "tensorglass/__init__.py",
    "tensorglass/__main__.py",
    "tensorglass/show/__init__.py",
    "tensorglass/explore/__init__.py",
]
SOURCES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for package in ("toolkit", "tensorglass")
    for path in sorted((ROOT / package).rglob("*.py"))
}
FORWARDERS = [name for name, text in SOURCES.items() if re.match('"""(A r|R)eleased path', text)]
IN_A_STRING = re.compile(r"((?:toolkit|tensorglass)(?:\.\w+)+)(:\w+|\.)?")


def imports(source):
    """The dotted names that some code reaches."""
    tree = ast.parse(source)
    packages = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
            packages |= {alias.asname or alias.name: alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and (match := IN_A_STRING.fullmatch(str(node.value))):
            yield match[1]
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in packages:
            yield f"{packages[node.value.id]}.{node.attr}"


def layer(name):
    package, _, rest = name.partition(".")
    first = rest.partition(".")[0]
    if first in tensorglass.__all__ and not (ROOT / package / first).is_dir():
        public = getattr(tensorglass, first)
        package, first, *_ = (getattr(public, "__module__", None) or public.__name__).split(".")
    is_folder = first and (ROOT / package / first).is_dir()
    return LAYERS.index(f"{package}.{first}" if is_folder else package)


def faults(path, source):
    home = layer(path.removesuffix(".py").replace("/", "."))
    forwarded = {name.removesuffix(".py").split("/")[1] for name in FORWARDERS}
    for name in imports(source):
        package, first, *_ = f"{name}.".split(".")
        if package not in ("toolkit", "tensorglass"):
            continue
        if package == "toolkit" and (first in tensorglass._OWN or first in forwarded):
            yield f"{path} reaches {name} through toolkit's table"
        elif layer(name) > home:
            yield f"{path} reaches up to {name}"


def test_imports_follow_the_layers():
    checked = {path: text for path, text in SOURCES.items() if path not in FRONTS + FORWARDERS}
    assert [fault for path, text in checked.items() for fault in faults(path, text)] == []


@pytest.mark.parametrize(
    ("path", "source"),
    [
        ("toolkit/ops/cast.py", "from tensorglass.scene import theme"),
        ("toolkit/ops/cast.py", "imported('toolkit.inference.model')"),
        ("toolkit/errors.py", "import toolkit as tk; tk.cast"),
        ("tensorglass/scene/grid.py", "import_module(f'tensorglass.show.{name}')"),
        ("tensorglass/cli/doctor.py", "import toolkit as tk; tk.trace"),
        ("tensorglass/cli/doctor.py", "from toolkit.course.source import adopt"),
    ],
)
def test_each_way_round_the_layers_is_seen(path, source):
    assert len(list(faults(path, source))) == 1


def test_both_packages_offer_the_same_things():
    assert tk.__all__ == tensorglass.__all__
    for name in (*tk.__all__, "formats", "kernels"):
        assert getattr(tk, name) is getattr(tensorglass, name)
    for name in ("show", "explore", "compare", "bench", "samples"):
        assert import_module(f"toolkit.{name}") is getattr(tk, name)


def loaded_after(code):
    code = f"import sys, numpy as np, toolkit as tk; {code}; print(*sys.modules)"
    return {*subprocess.check_output([sys.executable, "-c", code], text=True).split()}


def test_importing_the_packages_loads_nothing_heavy():
    heavy = {"numba", "matplotlib", "ipywidgets", "onnx", "onnxruntime", "ml_dtypes"}
    assert not heavy & loaded_after("import tensorglass")


def test_toolkit_works_with_the_other_package_absent():
    code = """
import sys
for absent in ("tensorglass", "matplotlib", "ipywidgets", "PIL"):
    sys.modules[absent] = None
import toolkit as tk
x = tk.cat(tk.split(tk.cast(["1.5", "2"], "e2m1"), 2))
tk.pack(x), tk.cast_report(x, "int8"), tk.dequantize(tk.quantize([1.0, 2.0], "int8"))
assert not {"onnx", "onnxruntime", "tqdm"} & {*sys.modules}
import numpy as np
outputs = tk.infer(sys.argv[1], np.zeros((2, 8, 8), np.uint8))
with tk.Pipeline([outputs[0]]) as pipeline:
    print(outputs.names, len(pipeline.run()[0]), "<table>" in outputs._repr_html_())
"""
    command = [sys.executable, "-c", code, tk.samples.DIGITS_MODEL]
    assert subprocess.check_output(command, text=True) == "('digit', 'odd', 'high') 2 True\n"


def test_a_check_and_a_first_picture_load_no_onnx():
    code = "tk.check('to_bgr', lambda x: x).picture.png; tk.show.tensor(tk.samples.photo()).png"
    assert not {"onnx", "onnxruntime"} & loaded_after(code)


@pytest.mark.parametrize("package", ["", "show", "explore", "compare", "bench"])
def test_every_public_name_is_documented_and_no_module_shadows_one(package):
    owner = getattr(tk, package) if package else tk
    for name in owner.__all__:
        assert getattr(owner, name).__doc__
        if callable(getattr(owner, name)):
            beside = (ROOT / "tensorglass" / package).iterdir()
            assert name not in [path.stem for path in beside]
