"""Runs one kernel's PTX, with a NumPy array for each register and an element for each thread."""

import operator
import re

import numpy as np

TYPES = {
    f"{k}{n}": np.dtype(f"{c}{n // 8}") for k, c in ("bu", "uu", "si") for n in (8, 16, 32, 64)
}
TYPES |= {"f32": np.dtype("f4"), "f64": np.dtype("f8"), "pred": np.dtype("?")}
ROUNDINGS = {"rzi": np.trunc, "rni": np.rint, "rmi": np.floor, "rpi": np.ceil}
ORDERS = {"eq": "eq", "ne": "ne", "lt": "lt", "le": "le", "gt": "gt", "ge": "ge", "lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}  # fmt: skip


def _quotient(a, b):
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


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
        self.labels, self.program = {}, []
        for labels, text in re.findall(r"[\s{}]*((?:\$\w+:[\s{}]*)*)([^;]+);", body):
            self.labels |= dict.fromkeys(re.findall(r"\$\w+", labels), len(self.program))
            guard, name, rest = re.fullmatch(r"(?:@(\S+)\s+)?(\S+)\s*(.*)", text, re.S).groups()
            if not name.startswith("."):
                operands = re.findall(r"\{.*?\}|[^,\s]+", rest)
                self.program.append((guard, *name.partition(".")[::2], operands))


class Launch:
    """Threads that have parted take turns: the earliest in the program go first."""

    def __init__(self, kernel, arguments, blocks, block, memory):
        self.kernel, self.arguments, self.memory = kernel, arguments, memory
        thread = np.arange(blocks * block, dtype=np.uint64)
        self.nothing = thread * 0
        self.registers = {
            "%tid.x": thread % block, "%ctaid.x": thread // block,
            "%ntid.x": self.nothing + block, "%nctaid.x": self.nothing + blocks,
        }  # fmt: skip

    def run(self):
        program, place = self.kernel.program, self.nothing.astype(int)
        while (now := place.min()) < len(program):
            guard, name, modifiers, operands = program[now]
            self.active = place == now
            place[self.active] += 1
            if guard:
                self.active &= self.read(guard.lstrip("!"), "pred") != guard.startswith("!")
            if name in ("bra", "ret"):
                place[self.active] = self.kernel.labels[operands[0]] if operands else len(program)
                continue
            assert not {"ftz", "approx", "local"} & {*modifiers.split(".")}, (name, modifiers)
            with np.errstate(all="ignore"):
                getattr(self, f"_{name}", self._plain)(name, modifiers.split("."), *operands)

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
        self.registers[register] = np.where(
            self.active, bits.astype("u8"), self.read(register, "u64")
        )

    def write_computed(self, register, value):
        if value.dtype.kind == "f":  # a GPU keeps neither the sign nor the payload of a NaN
            nan = {4: np.uint32(2**31 - 1), 8: np.uint64(0xFFF8 << 48)}[value.itemsize]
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
            product = values[0].astype(object) * values[1].astype(object) >> int(kind[1:])
            return self.write(to, product.astype(TYPES[kind]))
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

    def _cvt(self, _, modifiers, to, source):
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
        base, _, offset = address.strip("[]").partition("+")
        start = self.read(base, "s64")[self.active] + int(offset or 0)
        return self.memory.places(start, count * TYPES[modifiers[-1]].itemsize)

    def _ld(self, _, modifiers, to, address):
        kind, registers = TYPES[modifiers[-1]], _listed(to)
        values = np.zeros((len(self.active), len(registers)), kind)
        if "param" in modifiers:
            values[:] = np.frombuffer(self.arguments[address.strip("[]")], kind)
        else:
            values[self.active] = self.memory.bytes[
                self._places(modifiers, address, len(registers))
            ].view(kind)
        for register, value in zip(registers, values.T, strict=True):
            self.write(register, value)

    def _st(self, _, modifiers, address, source):
        values = np.stack([self.read(register, modifiers[-1]) for register in _listed(source)], 1)
        self.memory.bytes[self._places(modifiers, address, values.shape[1])] = values[
            self.active
        ].view("u1")


def _listed(operand):
    return re.findall(r"[^{},\s]+", operand)
