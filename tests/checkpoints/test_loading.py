import json
import pickle
import struct
import tracemalloc
import zlib

import numpy as np
import onnx
import pytest
import safetensors.numpy
from PIL import Image

import toolkit as tk
from tests.tensors import random_bits, same_bits

X = np.array([[1.5, -2], [3, 4e3]])


def test_numpy_files(tmp_path):
    np.save(tmp_path / "x.npy", X)
    np.savez(tmp_path / "x.npz", a=X, b=tk.cast(X, "bf16"))
    assert same_bits(tk.load(tmp_path / "x.npy"), X)
    assert tk.load(tmp_path / "x.npy", dtype="int32").tolist() == [[1, -2], [3, 4000]]
    mixed = tk.load(str(tmp_path / "x.npz"), dtype="bf16")
    assert same_bits(mixed["a"], X) and same_bits(mixed["b"], tk.cast(X, "bf16"))


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int4"])
def test_narrow_types(tmp_path, name):
    x = random_bits((3, 3), name)
    np.save(tmp_path / "x.npy", x)
    with pytest.raises(tk.ToolkitError, match="dtype="):
        tk.load(tmp_path / "x.npy")
    assert same_bits(tk.load(tmp_path / "x.npy", dtype=name), x)
    onnx.save_tensor(onnx.numpy_helper.from_array(x), tmp_path / "x.pb")
    assert same_bits(tk.load(tmp_path / "x.pb"), x)


def test_safetensors(tmp_path):
    plain = {
        name: random_bits((2, 3), name)
        for name in ("bool", "uint8", "int16", "uint64", "float16", "float64")
    }
    safetensors.numpy.save_file(plain, tmp_path / "x.safetensors")
    assert all(same_bits(x, plain[name]) for name, x in tk.load(tmp_path / "x.safetensors").items())
    for code, name in (
        ("BF16", "bfloat16"),
        ("F8_E4M3", "float8_e4m3fn"),
        ("F8_E5M2", "float8_e5m2"),
    ):
        x = random_bits((4,), name)
        header = json.dumps(
            {"w": {"dtype": code, "shape": [4], "data_offsets": [0, x.nbytes]}}
        ).encode()
        (tmp_path / "x.safetensors").write_bytes(
            len(header).to_bytes(8, "little") + header + x.tobytes()
        )
        assert same_bits(tk.load(tmp_path / "x.safetensors")["w"], x)


def test_images_come_upright_and_in_colour(tmp_path):
    pixels = np.uint8([[[255, 0, 0], [0, 0, 255]]])
    image = Image.fromarray(pixels)
    image.quantize().save(tmp_path / "palette.PNG")
    exif = image.getexif()
    exif[0x0112] = 6  # as a phone held upright saves it
    image.save(tmp_path / "phone.png", exif=exif)
    assert same_bits(tk.load(tmp_path / "palette.PNG"), pixels)
    assert same_bits(tk.load(tmp_path / "phone.png"), pixels.reshape(2, 1, 3))


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2\n3,4000\n", "\ufeff1.5,-2\r\n3,4.00E+03\r\n", "1.5,-2\r3,4000", '"1.5","-2"\n"3","4000"', "1.5, -2 \n3, 4000\n\n\n",
        "1.5,-2,,\n3,4000,,\n,,,\n", "1.5;-2\n3;4000", "sep=;\n1.5;-2\n3;4000", "1.5\t-2\n3\t4000", "\n1.5,-2\n\n3,4000",
        "1,5;-2\n3;4000", "1,500\t-2,0\n3\t4000", "Results\n1.5,-2\n3,4000", "Results of run 3,\n,\n1.5,-2\n3,4000", "1.5e+00 -2.0e+00\n  3.0  4e3\n",
    ],
)  # fmt: skip
@pytest.mark.filterwarnings("error")
def test_tables_as_spreadsheets_save_them(tmp_path, text):
    (tmp_path / "x.csv").write_bytes(text.encode())
    assert same_bits(tk.load(tmp_path / "x.csv"), X)


@pytest.mark.filterwarnings("error")
def test_the_labels_that_pandas_adds_are_not_data(tmp_path):
    file = tmp_path / "x.csv"
    file.write_text(",0,1\n0,1.5,-2.0\n1,3.0,4000.0\n")
    assert same_bits(tk.load(file), X)
    file.write_text(",a,b\n0,1.5,-2.0\n1,3.0,4000.0\n")
    assert {name: x.tolist() for name, x in tk.load(file).items()} == {
        "a": [1.5, 3],
        "b": [-2, 4e3],
    }
    file.write_text(",0,1\n0,1.5,oops\n")
    with pytest.raises(tk.ToolkitError, match="line 2, column 3"):
        tk.load(file)


@pytest.mark.filterwarnings("error")
def test_a_first_row_that_may_be_column_numbers_is_kept_with_a_warning(tmp_path):
    file = tmp_path / "x.csv"
    file.write_text("0,1\n1.5,-2.0\n")
    with pytest.warns(UserWarning, match="header=False"):
        assert tk.load(file).tolist() == [[0, 1], [1.5, -2]]
    file.write_text("0,1\n2,3\n")
    assert tk.load(file).tolist() == [[0, 1], [2, 3]]


def test_headings_name_columns_and_long_integers_are_exact(tmp_path):
    (tmp_path / "x.tsv").write_text(
        "id\tscore\t\tok\tnote\n9007199254740993\t0.5\t\tTRUE\tseen\n", "utf-8-sig"
    )
    with pytest.warns(UserWarning, match="column 3"):
        found = {name: column.tolist() for name, column in tk.load(tmp_path / "x.tsv").items()}
    assert found == {"id": [2**53 + 1], "score": [0.5], "ok": [True], "note": ["seen"]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.csv", b"1,500;2\n3;4", "decimal comma"), ("x.csv", b"1,5;2\n1.234;4", "line 1, column 1.*thousands"), ("x.bin", b"abc", "dtype="), ("x.bin", b"PK\x03\x04", "pickle"), ("x.ppm", b"P6 1 1 65535 abcdef", "16 bits"), ("x.csv", b'"1,000",2', "thousands"), ("x.csv", b"1,2\n3", "line 2"),
        ("x.csv", b"score\n1,5\n2,5", "line 1 .* fewer cells.*decimals"), ("x.csv", b"a,b\n1,5,7,25\n2,5,8,75", "line 1 .* fewer cells"), ("x.csv", b"a;b\n1;2.5;3", "fewer cells"),
        ("x.csv", b"1,,2\n3,4,5", "column 2 .* is empty"), ("x.csv", "1,2".encode("utf-16"), "UTF-16"),
        ("x.csv", "größe\n1".encode("cp1252"), "CSV UTF-8"), ("x.csv", b"a,b\n", "no rows"), ("x.csv", b"a,a\n1,2", "repeats"),
        ("x.npy", b"", "empty"), ("x.npy", pickle.dumps([1]), "pickle"), ("x.pt", b"PK", "pickle"), ("x.npy", b"\x93NUMPY\x01", "damaged"),
        ("x.npz", b"PK\x03\x04", "damaged"), ("x.png", b"junk", "damaged"), ("x.pb", b"junk", "damaged"), ("x.safetensors", b"junk", "damaged"),
        ("x.npy", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"), ("x.xlsx", b"PK", "Save it as"),
    ],
)  # fmt: skip
def test_refusals(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(tk.ToolkitError, match=message):
        tk.load(tmp_path / name)


def test_an_object_array_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "x.npz", a=np.array([{}], object))
    with pytest.raises(tk.ToolkitError, match="can run code"):
        tk.load(tmp_path / "x.npz")


@pytest.mark.parametrize(
    "text",
    [
        "a;b\n1,5;-2\n3;4000",
        "My table\n\na,b\n1.5,-2\n3,4000",
        "# a b\n1.5 -2\n3 4000",
        "# a,b\n1.5,-2\n3,4000",
    ],
)
def test_headings_under_a_title_or_as_savetxt_writes_them(tmp_path, text):
    (tmp_path / "x.txt").write_text(text)
    assert {name: x.tolist() for name, x in tk.load(tmp_path / "x.txt").items()} == {
        "a": [1.5, 3],
        "b": [-2, 4000],
    }


@pytest.mark.parametrize(
    ("text", "place"),
    [("a,b\n1,2\n,\n3,4", "line 3"), ("1,,2\n3,,4", "column 2"), ("1\n\n3", "line 2")],
)
def test_a_row_or_column_never_vanishes_in_silence(tmp_path, text, place):
    (tmp_path / "x.csv").write_text(text)
    with pytest.warns(UserWarning, match=place):
        tk.load(tmp_path / "x.csv")


def test_deep_and_many_paged_images(tmp_path):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    head, pixel = (
        struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0),
        struct.pack(">xHHH", 1000, 40000, 1),
    )
    (tmp_path / "rgb.png").write_bytes(
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", head)
        + chunk(b"IDAT", zlib.compress(pixel))
        + chunk(b"IEND", b"")
    )
    with pytest.raises(tk.ToolkitError, match="16 bits"):
        tk.load(tmp_path / "rgb.png")
    grey = Image.fromarray(np.uint16([[1000, 40000]]))
    grey.save(tmp_path / "grey.png")
    assert tk.load(tmp_path / "grey.png").tolist() == [[1000, 40000]]
    grey.save(tmp_path / "two.tif", save_all=True, append_images=[grey])
    with pytest.warns(UserWarning, match="2 pages"):
        tk.load(tmp_path / "two.tif")


def test_raw_bytes_a_sequence_and_a_misnamed_archive(tmp_path):
    X.astype("f4").tofile(tmp_path / "x.bin")
    assert tk.load(tmp_path / "x.bin", dtype="float32").tolist() == X.ravel().tolist()
    (tmp_path / "x.raw").write_bytes(b"\xe1\x03\x00")
    assert tk.load(tmp_path / "x.raw", dtype="int4").tolist() == [1, -2, 3, 0, 0, 0]
    with pytest.raises(tk.ToolkitError, match="whole number of float16"):
        tk.load(tmp_path / "x.raw", dtype="f16")
    (tmp_path / "x.pb").write_bytes(onnx.numpy_helper.from_list([X, X[0]], "s").SerializeToString())
    assert [x.tolist() for x in tk.load(tmp_path / "x.pb")] == [X.tolist(), X[0].tolist()]
    with (tmp_path / "x.npy").open("wb") as stream:
        np.savez(stream, a=X)
    assert same_bits(tk.load(tmp_path / "x.npy")["a"], X)


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.safetensors"])
def test_a_file_is_held_in_memory_once(tmp_path, name):
    x, file = np.ones(1 << 21, np.float32), tmp_path / name
    {"x.npy": np.save, "x.npz": np.savez}.get(
        name, lambda f, x: safetensors.numpy.save_file({"x": x}, f)
    )(file, x)
    tracemalloc.start()
    tk.load(file)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert x.nbytes < peak < 1.2 * x.nbytes


@pytest.mark.filterwarnings("error")
def test_two_columns_that_may_be_one_with_decimal_commas(tmp_path):
    file = tmp_path / "x.csv"
    for text in ("1,75\n1,62\n", "-1,75\r\n1,062e1"):
        file.write_text(text)
        with pytest.warns(UserWarning, match="may be decimal commas"):
            assert tk.load(file).shape[1] == 2
    file.write_text("1,75\n1,62\n")
    assert tk.load(file, dtype="int64").tolist() == [[1, 75], [1, 62]]
    for clear in ("a,b\n1,75\n1,62", "1,75\n1,-62", "1,75\n1.5,62", "1,75,3", "1;75", "1,2\n3,4"):
        file.write_text(clear)
        assert len(tk.load(file))
