import ast
import subprocess
import sys
from pathlib import Path

import pytest

import toolkit as tk

ROOT = Path(tk.__file__).parent
# A module may import from its own layer and from those before it.
LAYERS = [
    "errors",
    "on_demand",
    "progress",
    "tables",
    "formats",
    "kernels",
    "ops",
    "inference",
    "samples",
    "debug",
    "views",
    "widgets",
    "course",
    "bench",
    "cli",
    "__main__",
]
MODULES = [
    path.relative_to(ROOT) for path in sorted(ROOT.rglob("*.py")) if path != ROOT / "__init__.py"
]


def imports(module):
    for node in ast.walk(ast.parse((ROOT / module).read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("module", MODULES, ids=str)
def test_imports_follow_the_layers(module):
    layer = module.parts[0].removesuffix(".py")
    for name in imports(module):
        if name[0] == "toolkit":
            assert LAYERS.index(name[1] if name[1:] else "cli") <= LAYERS.index(layer), name
        assert name[0] != "numba" or layer == "kernels"
        assert name[0] != "matplotlib" or layer in ("views", "samples")
        assert name[0] != "ipywidgets" or layer == "widgets"


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, toolkit; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numba", "matplotlib", "ipywidgets", "onnx", "onnxruntime", "ml_dtypes"} & {*loaded}


def test_every_public_name_loads_and_is_documented():
    assert all(getattr(tk, name).__doc__ for name in tk.__all__)
    assert all(
        getattr(m, name).__doc__ for m in (tk.show, tk.explore, tk.compare) for name in m.__all__
    )
