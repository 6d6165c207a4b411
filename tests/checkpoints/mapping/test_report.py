import json
import weakref
from collections.abc import Mapping

import numpy as np
import pytest
from safetensors.numpy import save_file

import toolkit as tk
from tensorglass.cli import main
from tests.checkpoints.mapping.conversions import cat, int4, rotary, weights
from tests.checkpoints.mapping.test_recipes import assert_converts, run_script


def model(seed):
    return {
        f"layers.{i}.{name}.weight": weights(seed + i)[name] for i in range(4) for name in "qkv"
    }


def port(w, mistake=lambda q, k, v, w: cat([rotary(q), rotary(k), v])):
    ported = {}
    for i in range(4):
        q, k, v = (w[f"layers.{i}.{name}.weight"] for name in "qkv")
        ported[f"blk.{i + 1}.qkv"] = (
            mistake(q, k, v, w) if i == 2 else cat([rotary(q), rotary(k), v])
        )
    return ported


MODEL, OTHER = model(0), model(10)
MISTAKES = {
    "k is not permuted": lambda q, k, v, w: cat([rotary(q), k, v]),
    "v comes before k": lambda q, k, v, w: cat([rotary(q), v, rotary(k)]),
    "transposed": lambda q, k, v, w: cat([rotary(q), rotary(k), v]).T,
    "another layer's v": lambda q, k, v, w: cat([rotary(q), rotary(k), w["layers.1.v.weight"]]),
    "q is scaled": lambda q, k, v, w: cat([rotary(q) / 4, rotary(k), v]),
    "v is lost": lambda q, k, v, w: cat([rotary(q), rotary(k), 0 * v]),
    "v is left out": lambda q, k, v, w: cat([rotary(q), rotary(k)]),
}


def test_equal_layers_are_reported_once():
    mapping = tk.map_weights(MODEL, {name: int4(x) for name, x in port(MODEL).items()})
    assert not mapping.findings
    assert "blk.{1..4}.qkv  <-  layers.{0..3}.{q, k, v}.weight" in str(mapping)
    assert str(mapping).count("joined") == 1 and "for i in range(1, 5):" in mapping.script
    assert_converts(mapping, OTHER, port(OTHER))


@pytest.mark.parametrize("mistake", MISTAKES)
def test_an_odd_layer_comes_first(mistake):
    mapping = tk.map_weights(MODEL, port(MODEL, MISTAKES[mistake]))
    assert mapping.odd == ["blk.3.qkv"]
    assert str(mapping).startswith("blk.3.qkv breaks the pattern") and "# ODD" in mapping.script
    assert "✗ blk.3.qkv" in mapping.picture.html()
    assert_converts(mapping, OTHER, port(OTHER, MISTAKES[mistake]))


def test_names_that_lie_decide_nothing():
    names = list(MODEL)
    swapped = dict(zip(names[3:] + names[:3], MODEL.values(), strict=True))
    recipes = tk.map_weights(MODEL, swapped).recipes
    assert [recipes[name].sources for name in swapped] == [(name,) for name in names]


def test_an_exporters_numbered_names_are_grouped_by_their_sources():
    def export(w):
        return {f"MatMul_{700 + 7 * k}": x if k == 3 else x.T for k, x in enumerate(w.values())}

    mapping = tk.map_weights(MODEL, export(MODEL))
    assert mapping.odd == ["MatMul_721"]
    assert_converts(mapping, OTHER, export(OTHER))


def test_shards_are_not_odd_and_merge_again():
    def shard(w):
        return {f"rank{r}.{name}": np.split(x, 4)[r] for name, x in w.items() for r in range(4)}

    assert not tk.map_weights(MODEL, shard(MODEL)).findings
    assert_converts(tk.map_weights(shard(MODEL), MODEL), shard(OTHER), OTHER)


def test_ties_go_by_name_and_are_guesses():
    ones = np.ones(64, "f4")
    reference = {"embed": weights(0)["embed"], "head": weights(0)["embed"]}
    reference |= {f"layers.{i}.norm": ones for i in range(3)}
    candidate = {"out.head": reference["head"].T} | {f"blk.{i}.ln": ones - 1 for i in (2, 1, 0)}
    mapping = tk.map_weights(reference, candidate)
    assert [recipe.sources[0] for recipe in mapping.recipes.values()] == [
        "head",
        *(f"layers.{i}.norm" for i in (2, 1, 0)),
    ]
    assert all("guess" in str(recipe) for recipe in mapping.recipes.values())
    assert mapping.unused == ["embed"] and not mapping.findings


def test_a_new_model_s_zero_biases_follow_their_weights():
    def convert(w):
        return {
            f"qk.{end}": cat([rotary(w[f"q.{end}"]), w[f"k.{end}"]]) for end in ("weight", "bias")
        }

    other = {
        f"{name}.{end}": OTHER[f"layers.0.{name}.weight"][index]
        for name in "vkq"
        for end, index in (("weight", ...), ("bias", (..., 0)))
    }
    new = {name: x * ("weight" in name) for name, x in other.items()}
    mapping = tk.map_weights(new, convert(new))
    assert mapping.recipes["qk.bias"].is_guess and not mapping.recipes["qk.weight"].is_guess
    assert_converts(mapping, other, convert(other))


def test_a_name_stays_text():
    name = '<script>{0}\'"\\\né"""'
    reference = {f"{name}.{key}": x for key, x in MODEL.items()}
    candidate = {f"{name}.{key}": x for key, x in port(MODEL).items()}
    candidate[name] = cat([MODEL["layers.0.q.weight"], MODEL["layers.1.k.weight"]])
    mapping = tk.map_weights(reference, candidate | {f"{name}?": OTHER["layers.0.q.weight"]})
    np.testing.assert_equal(run_script(mapping, reference), candidate)
    assert mapping.script.isascii()
    assert "<script>{0}" not in mapping._repr_html_() + mapping.picture.html()
    with pytest.warns(UserWarning, match="left out"):
        assert list(mapping.apply(reference)) == list(candidate)


def test_odd_tensors_do_not_stop_it():
    q = MODEL["layers.0.q.weight"].copy()
    q[0, :2] = np.nan, -np.inf
    odd = {"empty": np.zeros((0, 4)), "text": np.array(["a"]), "complex": np.ones(3) * 1j}
    usable = {
        "scale": np.float32(4.60517),
        "mask": np.tri(32, dtype=bool),
        "ids": np.arange(40)[None],
        "q": q,
    }
    mapping = tk.map_weights(odd | usable, odd | usable | {"q": q.T.astype(">f4")})
    assert mapping.unexplained == list(odd) == mapping.unused
    assert [recipe.sources for recipe in mapping.recipes.values()] == [(name,) for name in usable]
    assert mapping.picture.png and json.dumps(mapping.as_dict(), allow_nan=False)


def test_torch_modules():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    fused = torch.nn.MultiheadAttention(16, 2, bias=False, dtype=torch.bfloat16)
    split = dict(zip("qkv", fused.in_proj_weight.chunk(3), strict=True))
    mapping = tk.map_weights(split, fused)
    assert str(mapping.recipes["in_proj_weight"]) == "q, k and v joined on axis 0"
    assert mapping.unexplained == ["out_proj.weight"]


def test_tensors_are_not_kept():
    class Lazy(Mapping):
        alive, most = weakref.WeakValueDictionary(), 0

        def __getitem__(self, name):
            x = np.random.default_rng(int(name)).standard_normal((400, 64), "f4")
            Lazy.alive[id(x)] = x
            Lazy.most = max(Lazy.most, len(Lazy.alive))
            return x

        def __iter__(self):
            return map(str, range(30))

        def __len__(self):
            return 30

    assert len(tk.map_weights(Lazy(), Lazy()).recipes) == 30
    assert Lazy.most <= 3


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (np.zeros(3), "of type ndarray"),
        ({}, "has no tensors"),
        ({"model": MODEL}, "itself a dict"),
        ({1: np.zeros(3)}, "the key 1"),
        ("absent.safetensors", "absent.safetensors"),
    ],
)
def test_bad_input(given, words):
    with pytest.raises(tk.ToolkitError, match=words):
        tk.map_weights(MODEL, given)


def test_apply_needs_the_reference_s_names_and_shapes():
    mapping = tk.map_weights(MODEL, port(MODEL))
    with pytest.raises(tk.ToolkitError, match=r"lacks layers\.\{0\.\.3\}\.v"):
        mapping.apply({name: x for name, x in MODEL.items() if ".v." not in name})
    with pytest.raises(tk.ToolkitError, match="has the shape"):
        mapping.apply({name: x[1:] for name, x in MODEL.items()})


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save_file(MODEL, "a.safetensors")
    np.savez("good.npz", **port(MODEL))
    np.savez("bad.npz", **port(MODEL, MISTAKES["v comes before k"]))
    writing = [
        "map",
        "a.safetensors",
        "good.npz",
        "--script",
        "c.py",
        "--html",
        "m.html",
        "--strict",
    ]
    assert main(writing) == 0
    assert "def convert" in (tmp_path / "c.py").read_text()
    assert "blk.{1..4}.qkv" in (tmp_path / "m.html").read_text("utf-8")
    assert main(writing) == 2 and "would overwrite c.py" in capsys.readouterr().err
    assert main(["map", "a.safetensors", "bad.npz", "--json", "good.npz"]) == 2
    assert main(["map", "a.safetensors", "bad.npz", "--strict", "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["odd"] == ["blk.3.qkv"]
