"""The table of number formats. Kernels, reports and pictures all read their facts from it."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np

from toolkit.errors import ToolkitError, brief, refusal, suggestion
from toolkit.on_demand import imported

Kind = Literal["bool", "int", "uint", "float", "scale", "string"]
TypeName = object  # a name, an ONNX number, a Format, or a type of NumPy, ml_dtypes or torch

# What a float does with its last codes:
#   ieee  the top exponent holds infinity and the NaNs
#   fn    no infinity; the very last code is NaN
#   fnuz  no infinity and no -0; the code of -0 is NaN
#   none  every code is a number
Specials = Literal["ieee", "fn", "fnuz", "none"]


@dataclass(frozen=True, eq=False)
class Format:
    name: str
    onnx_name: str
    onnx_number: int
    kind: Kind
    bits: int
    since_opset: int = 1
    mantissa_bits: int = 0
    bias: int = 0
    specials: Specials = "none"
    aliases: tuple[str, ...] = ()

    def __reduce__(self) -> tuple[object, ...]:
        return resolve, ("pickle", self.name)

    @cached_property
    def dtype(self) -> np.dtype:
        if self.is_narrow:  # imported late, because it takes several times as long as NumPy
            return np.dtype(getattr(imported("ml_dtypes"), self.name))
        return np.dtype(object if self.kind == "string" else self.name)

    @property
    def is_narrow(self) -> bool:
        """Whether the array type comes from ml_dtypes, because NumPy has none."""
        return self.kind != "string" and self.since_opset > 1

    @property
    def is_float(self) -> bool:
        return self.kind in ("float", "scale")

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def signed(self) -> bool:
        return self.kind in ("int", "float")

    @property
    def exponent_bits(self) -> int:
        return self._magnitude_bits - self.mantissa_bits

    @property
    def _magnitude_bits(self) -> int:
        return self.bits - 1 if self.signed else self.bits

    @property
    def max_code(self) -> int:
        """The bit pattern of the largest finite value."""
        reserved = {"ieee": 1 << self.mantissa_bits, "fn": 1}.get(self.specials, 0)
        return (1 << self._magnitude_bits) - 1 - reserved

    @property
    def largest(self) -> float:
        if not self.is_float:
            return 1 if self.kind == "bool" else self.max_code
        exponent, mantissa = divmod(self.max_code, 1 << self.mantissa_bits)
        return (1 + mantissa / 2**self.mantissa_bits) * 2.0 ** (exponent - self.bias)

    @property
    def tiniest(self) -> float:
        """The smallest value above zero."""
        if self.kind == "scale":
            return 2.0**-self.bias
        return 2.0 ** (1 - self.bias - self.mantissa_bits) if self.is_float else 1

    @property
    def lowest(self) -> float:
        if self.kind == "scale":
            return self.tiniest
        return {"float": -self.largest, "int": -self.largest - 1}.get(self.kind, 0)


# fmt: off
FORMATS = {fmt.name: fmt for fmt in (
    #      name               ONNX name      number  kind  bits opset mantissa bias specials
    Format("bool",            "BOOL",            9, "bool",   8),
    Format("int2",            "INT2",           26, "int",    2, 25),
    Format("int4",            "INT4",           22, "int",    4, 21),
    Format("int8",            "INT8",            3, "int",    8),
    Format("int16",           "INT16",           5, "int",   16, aliases=("short", "i16")),
    Format("int32",           "INT32",           6, "int",   32, aliases=("i32",)),
    Format("int64",           "INT64",           7, "int",   64, aliases=("int", "long", "i64")),
    Format("uint2",           "UINT2",          25, "uint",   2, 25),
    Format("uint4",           "UINT4",          21, "uint",   4, 21),
    Format("uint8",           "UINT8",           2, "uint",   8),
    Format("uint16",          "UINT16",          4, "uint",  16, aliases=("u16",)),
    Format("uint32",          "UINT32",         12, "uint",  32, aliases=("u32",)),
    Format("uint64",          "UINT64",         13, "uint",  64, aliases=("u64",)),
    Format("float64",         "DOUBLE",         11, "float", 64,  1, 52, 1023, "ieee", ("f64",)),
    Format("float32",         "FLOAT",           1, "float", 32,  1, 23, 127, "ieee", ("f32", "single")),
    Format("float16",         "FLOAT16",        10, "float", 16,  1, 10,  15, "ieee", ("f16", "half")),
    Format("bfloat16",        "BFLOAT16",       16, "float", 16, 13,  7, 127, "ieee", ("bf16",)),
    Format("float8_e4m3fn",   "FLOAT8E4M3FN",   17, "float",  8, 19,  3,   7, "fn", ("e4m3", "fp8_e4m3")),
    Format("float8_e4m3fnuz", "FLOAT8E4M3FNUZ", 18, "float",  8, 19,  3,   8, "fnuz"),
    Format("float8_e5m2",     "FLOAT8E5M2",     19, "float",  8, 19,  2,  15, "ieee"),
    Format("float8_e5m2fnuz", "FLOAT8E5M2FNUZ", 20, "float",  8, 19,  2,  16, "fnuz"),
    Format("float8_e8m0fnu",  "FLOAT8E8M0",     24, "scale",  8, 24,  0, 127, "fn", ("e8m0",)),
    Format("float6_e2m3fn",   "FLOAT6E2M3",     27, "float",  6, 28,  3,   1, "none", ("e2m3",)),
    Format("float6_e3m2fn",   "FLOAT6E3M2",     28, "float",  6, 28,  2,   3, "none", ("e3m2",)),
    Format("float4_e2m1fn",   "FLOAT4E2M1",     23, "float",  4, 23,  1,   1, "none", ("e2m1", "float4", "fp4")),
    Format("string",          "STRING",          8, "string", 0,  9, aliases=("str", "object")),
)}


@dataclass(frozen=True)
class BlockFormat:
    """Narrow elements, with one narrow scale for each `block` of them."""

    name: str
    element: Format
    block: int
    scale: Format


BLOCK_FORMATS = {name: BlockFormat(name, FORMATS[element], block, FORMATS[scale]) for name, element, block, scale in (
    ("mxfp8_e4m3", "float8_e4m3fn", 32, "float8_e8m0fnu"),
    ("mxfp8_e5m2", "float8_e5m2",   32, "float8_e8m0fnu"),
    ("mxfp6_e2m3", "float6_e2m3fn", 32, "float8_e8m0fnu"),
    ("mxfp6_e3m2", "float6_e3m2fn", 32, "float8_e8m0fnu"),
    ("mxfp4",      "float4_e2m1fn", 32, "float8_e8m0fnu"),
    ("nvfp4",      "float4_e2m1fn", 16, "float8_e4m3fn"),
)}
# fmt: on

BOOL, INT64, UINT8, UINT64 = (FORMATS[name] for name in ("bool", "int64", "uint8", "uint64"))
BFLOAT16, FLOAT32, FLOAT64 = (FORMATS[name] for name in ("bfloat16", "float32", "float64"))
STRING = FORMATS["string"]

UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


def _spellings(fmt: Format) -> set[str]:
    names = {fmt.name, fmt.onnx_name.lower(), *fmt.aliases}
    if fmt.name.startswith("float"):
        names |= {fmt.name.replace("float", "fp"), fmt.name.split("_")[-1]}
    return names - {"float"}


_BY_NAME = {name: fmt for fmt in FORMATS.values() for name in _spellings(fmt)}
BY_ONNX_NUMBER = {fmt.onnx_number: fmt for fmt in FORMATS.values()}
BY_ONNX_NAME = {fmt.onnx_name: fmt for fmt in FORMATS.values()}


@lru_cache(256)
def format_of(dtype: np.dtype) -> Format | None:
    """The format of an array's dtype, or None for one outside the table, such as complex."""
    if dtype.kind in "USTO":
        return STRING
    return FORMATS.get(dtype.name)


def type_name(dtype: np.dtype) -> str:
    return "string" if dtype.kind in "UST" else dtype.name


def resolve(call: str, to: TypeName, offered: Collection[str] = FORMATS) -> Format:
    """The format that a user's way of naming a type means. An error suggests one of the `offered`.

    >>> resolve("cast", "BF16").name, resolve("cast", 17).name, resolve("cast", np.uint8).name
    ('bfloat16', 'float8_e4m3fn', 'uint8')
    """
    if isinstance(to, Format):
        return FORMATS.get(to.name, to)  # formats are told apart by identity
    if isinstance(to, str):
        return _BY_NAME.get(to) or _resolve_name(call, to, offered)
    if type(to).__module__ == "torch":
        return _resolve_name(call, str(to), offered)
    found = None
    if isinstance(to, int | np.integer) and not isinstance(to, bool):
        found = BY_ONNX_NUMBER.get(int(to))
    elif isinstance(to, type | np.dtype):
        found = _resolve_type(to)
    if found is None:
        raise _unknown_type(call, to, offered)
    return found


def _resolve_type(to: str | type | np.dtype) -> Format | None:
    try:
        dtype = np.dtype(to)
    except (TypeError, ValueError):
        return None
    # NumPy reads any class it does not know as `object`.
    if dtype.kind == "O" and isinstance(to, type) and to not in (object, np.object_):
        return None
    return format_of(dtype)


def _resolve_name(call: str, spelling: str, offered: Collection[str]) -> Format:
    """A name that is not spelled as in the table: another case, a prefix, or a NumPy code."""
    name = spelling.strip().rpartition(".")[2]
    if name == "FLOAT":
        return FLOAT32
    if name.lower() == "float":
        raise refusal(
            call,
            f"{spelling!r} means 32 bits to ONNX and 64 bits to NumPy.",
            "Write 'float32' or 'float64'.",
        )
    if name.lower().startswith(("mxfp", "nvfp")):
        known = [n for n in BLOCK_FORMATS if n.startswith(name.lower())] or list(BLOCK_FORMATS)
        calls = " or ".join(f"tk.quantize(x, {n!r})" for n in known)
        raise refusal(
            call, f"{brief(spelling)} is not one type: its blocks have scales.", f"Use {calls}."
        )
    family = f"{name.lower().replace('fp', 'float')}_"
    if len(members := [n for n in offered if n.startswith(family)]) > 1:
        cause = f"{brief(spelling)} is the name of several types."
        raise refusal(call, cause, f"Choose one of {', '.join(members)}.")
    # Only with its byte order is a NumPy code unmistakable: a bare "f8" might mean float8.
    found = _resolve_type(name) if name[:1] in ("<", ">", "=", "|") else _BY_NAME.get(name.lower())
    if found is None:
        spellings = {*offered, *(n for n, fmt in _BY_NAME.items() if fmt.name in offered)}
        raise _unknown_type(call, spelling, offered, suggestion(name.lower(), spellings))
    return found


def _unknown_type(call: str, to: object, offered: Collection[str], hint: str = "") -> ToolkitError:
    cause = f"{brief(to)} is not a type that ONNX casts to.{hint}"
    return refusal(call, cause, f"Choose one of {', '.join(offered)}.")
