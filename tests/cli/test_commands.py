import json

import numpy as np
import onnx
import pytest

import toolkit as tk
from tensorglass.cli import doctor, main
from tests.onnx_text import model as parse

MODEL, IMAGES = str(tk.samples.DIGITS_MODEL), tk.samples.digits().images[:4]
HOSTILE = "<script>alert(1)</script>\x1b[31m"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    broken = tk.samples.broken_export()
    broken.graph.node[2].name = HOSTILE
    onnx.save(broken, "broken.onnx")
    np.save("images.npy", IMAGES)
    return tmp_path


@pytest.mark.parametrize(
    ("clean", "faulty"),
    [(["inspect", MODEL], ["inspect", "broken.onnx"]), (["audit", MODEL, "--to", "bf16"], ["audit", MODEL, "--to", "e2m1"]),
     (["diff", MODEL, MODEL], ["diff", MODEL, "broken.onnx"])],
)  # fmt: skip
def test_tables_json_html_and_exit_codes(folder, capsys, clean, faulty):
    assert main([*clean, "--strict"]) == main(faulty) == 0
    assert (
        main([*faulty, "--feeds", "images.npy", "--strict", "--json", "r.json", "--html", "r.html"])
        == 1
    )
    assert "\x1b" not in capsys.readouterr().out
    assert json.loads((folder / "r.json").read_text())["findings"]
    page = (folder / "r.html").read_text("utf-8")
    assert "<svg" in page and "<script>alert" not in page and 'src="http' not in page
    main([*clean, "--json"])
    assert json.loads(capsys.readouterr().out)["findings"] == []


def test_diff_leads_with_the_first_wrong_tensor_and_mends_outputs(folder, capsys):
    assert (
        main(["diff", "--json", MODEL, "broken.onnx", "--html", "r.html", "--mend", "no.onnx"]) == 2
    )
    out, err = capsys.readouterr()
    first = json.loads(out)["first"]
    assert (first["tensor"], first["explanation"]["kind"]) == ("shrunk", "cast")
    assert "wider than uint8" in err and not (folder / "no.onnx").exists()
    page = (folder / "r.html").read_text("utf-8")
    assert page.index("first wrong tensor") < page.index("<table")
    swapped = onnx.load(MODEL)
    swapped.graph.node[-1].output[1:] = ["high", "odd"]
    onnx.save(swapped, "swapped.onnx")
    assert main(["diff", MODEL, "swapped.onnx", "--mend", "fixed.onnx"]) == 0
    assert capsys.readouterr().out.startswith("heads: outputs 1 and 2 are exchanged.")
    assert main(["diff", MODEL, "fixed.onnx", "--strict"]) == 0
    assert main(["diff", MODEL, "swapped.onnx", "--mend", "fixed.onnx"]) == 2


def test_a_tensor_file_is_fed_under_its_own_name(capsys):
    onnx.save(
        parse("g (float[1] a, float[1] b) => (float[2] y) {y = Concat<axis=0>(a, b)}"), "m.onnx"
    )
    for name in "ab":
        onnx.save_tensor(onnx.numpy_helper.from_array(np.float32([1]), name), f"{name}.pb")
    assert main(["inspect", "--json", "m.onnx", "--feeds", "b.pb", "--feeds", "a.pb"]) == 0
    assert json.loads(capsys.readouterr().out)["nodes"][0]["offsets"] == [0, 1]


def test_every_way_of_giving_feeds(capsys):
    np.savez("named.npz", image=IMAGES)
    np.savetxt("rows.csv", IMAGES.reshape(4, 64), "%d", ",")
    np.savetxt(
        "headed.csv",
        IMAGES.reshape(4, 64),
        "%d",
        ",",
        header=",".join(f"p{k}" for k in range(64)),
        comments="",
    )
    IMAGES.tofile("bytes.bin")
    reports = set()
    for spec in (
        "images.npy",
        "image=images.npy",
        "named.npz",
        "rows.csv",
        "headed.csv",
        "bytes.bin",
    ):
        assert main(["inspect", "broken.onnx", "--feeds", spec]) == 0
        reports.add(capsys.readouterr().out)
    assert len(reports) == 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(["inspect", "absent.onnx"], "cannot read"), (["inspect", MODEL, "--feeds", "x=images.npy"], "no input 'x'"),
     (["inspect", MODEL, "--json", "images.npy"], "would overwrite"), (["audit", MODEL, "--to", "float"], "float32"),
     (["inspect", MODEL, "--html", "no/where.html"], "write to"), (["bench", "nothing"], "The cases are")],
)  # fmt: skip
def test_refusals(capsys, arguments, words):
    assert main(arguments) == 2 and words in capsys.readouterr().err


def test_doctor(monkeypatch, capsys):
    assert main(["doctor"]) == 0 and len(capsys.readouterr().out.splitlines()) < 10
    monkeypatch.setattr(doctor, "_compute", None)
    assert main(["doctor"]) == 1 and "To fix: python -m pip" in capsys.readouterr().out


def test_bench(folder, capsys):
    assert main(["bench", "e4m3fn", "rows", "--size", "4096", "--plot", "b.png"]) == 0
    assert "ONNX Runtime" in capsys.readouterr().out and (folder / "b.png").stat().st_size
