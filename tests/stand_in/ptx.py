"""Runs one kernel's PTX, with a NumPy array for each register and an element for each thread."""

import operator
import re

import ml_dtypes
import numpy as np

TYPES = {
    f"{k}{n}": np.dtype(f"{c}{n // 8}") for k, c in ("bu", "uu", "si") for n in (8, 16, 32, 64)
}
TYPES |= {
    "f16": np.dtype("f2"),
    "f32": np.dtype("f4"),
    "f64": np.dtype("f8"),
    "pred": np.dtype("?"),
}
FLOAT8 = {"e4m3x2": ml_dtypes.float8_e4m3fn, "e5m2x2": ml_dtypes.float8_e5m2}
WARP, SECTOR = 32, 32  # threads; bytes
ROUNDINGS = {"rzi": np.trunc, "rni": np.rint, "rmi": np.floor, "rpi": np.ceil}
ORDERS = {"eq": "eq", "ne": "ne", "lt": "lt", "le": "le", "gt": "gt", "ge": "ge", "lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}  # fmt: skip


def _quotient(a, b):
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _high_product(a, b):
    if a.dtype != np.uint64:
        return (a.astype(object) * b.astype(object) >> 8 * a.itemsize).astype(a.dtype)
    (a_high, a_low), (b_high, b_low) = divmod(a, 2**32), divmod(b, 2**32)
    middle = a_high * b_low + (a_low * b_low >> 32)
    return a_high * b_high + (middle >> 32) + (a_low * b_high + middle % 2**32 >> 32)


PLAIN = {
    "mov": np.copy, "cvta": np.copy, "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": _quotient,
    "rem": np.fmod, "min": np.fmin, "max": np.fmax, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
    "not": np.invert, "neg": np.negative, "abs": np.abs, "mad": lambda a, b, c: a * b + c,
    "copysign": lambda sign, size: np.copysign(size, sign), "rcp": np.reciprocal,
}  # fmt: skip


class Kernel:
    def __init__(self, ptx):
        head, _, body = re.sub(r"//.*", "", ptx).partition(".entry")[2].partition("{")
        self.ptx, self.parameters = ptx, re.findall(r"\.param \.(\w+) ([^\s,]+)", head)
        self.shared, self.shared_bytes = {}, 0  # each array's offset in a block's shared memory
        for kind, name, count in re.findall(r"\.shared .*?\.([bu]\d+) (\S+?)(?:\[(\d+)\])?;", ptx):
            self.shared[name] = self.shared_bytes
            self.shared_bytes += -(-int(count or 1) * TYPES[kind].itemsize // 16) * 16
        self.labels, self.program = {}, []
        for labels, text in re.findall(r"[\s{}]*((?:\$\w+:[\s{}]*)*)([^;]+);", body):
            self.labels |= dict.fromkeys(re.findall(r"\$\w+", labels), len(self.program))
            guard, name, rest = re.fullmatch(r"(?:@(\S+)\s+)?(\S+)\s*(.*)", text, re.S).groups()
            if not name.startswith("."):
                operands = re.findall(r"\{.*?\}|[^,\s]+", rest)
                self.program.append((guard, *name.partition(".")[::2], operands))


class Launch:
    """Threads that have parted take turns: the earliest in the program go first.

    `sectors` counts global memory as a GPU's profiler does: the 32-byte sectors that each access
    by a warp touches, added up, with no allowance for caches.
    """

    def __init__(self, kernel, arguments, blocks, block, memory):
        self.kernel, self.arguments, self.memory = kernel, arguments, memory
        thread = np.arange(blocks * block, dtype=np.uint64)
        self.nothing, self.sectors = thread * 0, 0
        self.block_of, self.warp_of = (thread // block).astype(int), (thread // WARP).astype(int)
        self.shared = np.full(blocks * kernel.shared_bytes, 0xA5, np.uint8)
        self.registers = {
            "%tid.x": thread % block, "%ctaid.x": thread // block,
            "%ntid.x": self.nothing + block, "%nctaid.x": self.nothing + blocks,
            **{name: self.nothing + offset for name, offset in kernel.shared.items()},
        }  # fmt: skip

    def run(self):
        program, place = self.kernel.program, self.nothing.astype(int)
        waits = np.array([name in ("bar", "barrier", "shfl") for _, name, *_ in program] + [True])
        while place.min() < len(program):
            free = place[~waits[place]]  # a barrier or a shuffle runs when nothing else can
            now = free.min() if free.size else place.min()
            guard, name, modifiers, operands = program[now]
            self.active = place == now
            place += self.active
            if guard:
                self.active &= self.read(guard.lstrip("!"), "pred") != guard.startswith("!")
            if name in ("bra", "ret"):
                place[self.active] = self.kernel.labels[operands[0]] if operands else len(program)
                continue
            assert not {"ftz", "approx", "local"} & {*modifiers.split(".")}, (name, modifiers)
            with np.errstate(all="ignore"):
                getattr(self, f"_{name}", self._plain)(name, modifiers.split("."), *operands)

    def _together(self, groups):
        arrived = np.bincount(groups, self.active)
        assert ((arrived == 0) | (arrived == np.bincount(groups))).all(), "a thread is missing"

    def _bar(self, *_):
        self._together(self.block_of)

    _barrier = _bar

    def _shfl(self, _, modifiers, to, value, distance, clamp, mask):
        assert "bfly" in modifiers and (self.read(mask, "s32")[self.active] == -1).all()
        self._together(self.warp_of)
        partner = np.arange(len(self.active)) ^ self.read(distance, "s32") % WARP
        self.write(to.partition("|")[0], self.read(value, "b32")[partner])

    def read(self, operand, kind):
        if operand[0] in "-0123456789":
            is_float = operand[:2] in ("0f", "0d")
            bits = (
                self.nothing
                + (int(operand[2:], 16) if is_float else int(operand.rstrip("U"), 0)) % 2**64
            )
        else:
            bits = self.registers.get(operand, self.nothing)
        return (
            (bits & 1 != 0)
            if kind == "pred"
            else bits.astype(f"u{TYPES[kind].itemsize}").view(TYPES[kind])
        )

    def write(self, register, value):
        bits = value.view(f"u{value.itemsize}") if value.dtype.kind == "f" else value
        bits = bits.astype("u8")
        if not self.active.all():
            bits = np.where(self.active, bits, self.registers.get(register, self.nothing))
        self.registers[register] = bits

    def write_computed(self, register, value):
        if value.dtype.kind == "f":  # a GPU keeps neither the sign nor the payload of a NaN
            nan = {2: np.uint16(0x7FFF), 4: np.uint32(2**31 - 1), 8: np.uint64(0xFFF8 << 48)}[
                value.itemsize
            ]
            value = np.where(value == value, value.view(nan.dtype), nan)
        self.write(register, value)

    def _plain(self, name, modifiers, to, *operands):
        kind = modifiers[-1]
        values = [self.read(operand, kind) for operand in operands]
        if "wide" in modifiers:
            wide = f"{kind[0]}{2 * int(kind[1:])}"
            values = [x.astype(TYPES[wide]) for x in values[:2]] + [
                self.read(x, wide) for x in operands[2:]
            ]
        if "hi" in modifiers:
            return self.write(to, _high_product(*values))
        return self.write_computed(to, PLAIN[name](*values))

    def _mov(self, _, modifiers, to, source):
        bits = f"b{8 * TYPES[modifiers[-1]].itemsize}"
        if "{" not in to + source:
            return self.write(to, self.read(source, bits))
        parts = _listed(to if "{" in to else source)
        width = int(bits[1:]) // len(parts)
        if "{" in source:
            return self.write(
                to, np.stack([self.read(p, f"b{width}") for p in parts], 1).view(TYPES[bits])[:, 0]
            )
        for k, part in enumerate(parts):
            self.write(part, self.read(source, bits) >> k * width & 2**width - 1)

    def _selp(self, _, modifiers, to, a, b, condition):
        self.write(
            to, np.where(self.read(condition, "pred"), self.read(a, "b64"), self.read(b, "b64"))
        )

    def _setp(self, _, modifiers, to, a, b):
        test, kind = modifiers
        a, b = self.read(a, kind), self.read(b, kind)
        unordered = (a != a) | (b != b)
        if test in ("nan", "num"):
            return self.write(to, unordered == (test == "nan"))
        self.write(
            to, np.where(unordered, test[2:] == "u", getattr(operator, ORDERS[test[:2]])(a, b))
        )

    def _shl(self, name, modifiers, to, value, count):
        value = self.read(value, modifiers[0])
        count = np.minimum(self.read(count, "u32"), 64).astype(value.dtype)
        self.write(to, value << count if name == "shl" else value >> count)

    _shr = _shl

    def _bfe(self, _, modifiers, to, value, start, length):
        value, spare = self.read(value, modifiers[0]), int(modifiers[0][1:]) - int(length)
        self.write(to, value << spare - int(start) >> spare)

    def _bfi(self, _, modifiers, to, field, base, start, length):
        field, base = self.read(field, modifiers[0]), self.read(base, modifiers[0])
        self.write(to, base ^ (base ^ field << int(start)) & 2 ** int(length) - 1 << int(start))

    def _prmt(self, _, modifiers, to, low, high, choices):
        both, result = self.read(low, "u32") | self.read(high, "u64") << 32, self.nothing
        for k in range(4):
            choice = self.read(choices, "u64") >> 4 * k
            byte = both >> 8 * (choice & 7) & 255
            result = result | np.where(choice & 8, (byte >> 7) * 255, byte) << 8 * k
        self.write(to, result)

    def _shf(self, _, modifiers, to, low, high, count):
        both = self.read(low, "u32") | self.read(high, "u64") << 32
        count = self.read(count, "u32")
        count = count % 32 if "wrap" in modifiers else np.minimum(count, 32)
        self.write(to, (both << count >> 32 if "l" in modifiers else both >> count).astype("u4"))

    def _cvt_float8(self, modifiers, to, *sources):
        """These convert a pair. To float8 they saturate, and any NaN becomes 0x7F."""
        if modifiers[-1] in FLOAT8:
            pair = self.read(sources[0], "b16").view(FLOAT8[modifiers[-1]]).astype("f2")
            return self.write(to, np.where(pair == pair, pair.view("u2"), 0x7FFF).view("u4"))
        kind = FLOAT8[modifiers[-2]]
        largest = float(ml_dtypes.finfo(kind).max)
        pair = np.stack([self.read(x, "f32") for x in sources[::-1]], 1).clip(-largest, largest)
        codes = np.where(pair == pair, pair.astype(kind).view("u1"), np.uint8(0x7F))
        return self.write(to, codes.view("u2")[:, 0])

    def _cvt(self, _, modifiers, to, source, *more):
        if FLOAT8.keys() & modifiers:
            return self._cvt_float8(modifiers, to, source, *more)
        value, target = self.read(source, modifiers[-1]), TYPES[modifiers[-2]]
        value = ROUNDINGS.get(modifiers[0], np.copy)(value)
        if value.dtype.kind != "f" or target.kind == "f":
            return self.write_computed(to, value.astype(target))
        limits = np.iinfo(target)  # a GPU saturates, where NumPy's result is undefined
        result = np.where(
            value >= float(limits.max), limits.max, value.clip(limits.min, None).astype(target)
        )
        self.write(to, np.where(value == value, result, target.type(limits.min)))

    def _places(self, modifiers, address, count):
        """The memory that is meant, and for each active thread the places of its bytes there."""
        base, _, offset = address.strip("[]").partition("+")
        size = count * TYPES[modifiers[-1]].itemsize
        if "shared" in modifiers:
            start = (self.read(base, "s32")[self.active] + int(offset or 0)).astype(int)
            room = self.kernel.shared_bytes
            assert ((start >= 0) & (start + size <= room)).all(), "outside shared memory"
            return self.shared, (start + self.block_of[self.active] * room)[:, None] + np.arange(
                size
            )
        start = self.read(base, "s64")[self.active] + int(offset or 0)
        self.sectors += len(np.unique(self.warp_of[self.active] << 44 | start // SECTOR))
        return self.memory.bytes, self.memory.places(start, size)

    def _ld(self, _, modifiers, to, address):
        kind, registers = TYPES[modifiers[-1]], _listed(to)
        values = np.zeros((len(self.active), len(registers)), kind)
        if "param" in modifiers:
            values[:] = np.frombuffer(self.arguments[address.strip("[]")], kind)
        else:
            memory, places = self._places(modifiers, address, len(registers))
            values[self.active] = memory[places].view(kind)
        for register, value in zip(registers, values.T, strict=True):
            self.write(register, value)

    def _st(self, _, modifiers, address, source):
        values = np.stack([self.read(register, modifiers[-1]) for register in _listed(source)], 1)
        memory, places = self._places(modifiers, address, values.shape[1])
        memory[places] = values[self.active].view("u1")

    def _atom(self, _, modifiers, __, address, source):
        """Only a maximum whose old value is not used."""
        assert modifiers[-2:] == ["max", "u32"]
        memory, places = self._places(modifiers, address, 1)
        np.maximum.at(memory.view("u4"), places[:, 0] // 4, self.read(source, "u32")[self.active])


def _listed(operand):
    return re.findall(r"[^{},\s]+", operand)
