"""What each CUDA thread does. Plain functions on addresses, so that any array type will serve.

Every loop is a grid-stride loop: thread `thread` of `threads` takes every `threads`-th item, so
neighbouring threads touch neighbouring memory. Indices are 64 bits wide. The hot loops use
`while`, because a `range` with a run-time step costs each thread a division.
"""

import ctypes

from toolkit.kernels.machine import i64
from toolkit.kernels.packing import SOURCE_BYTES, TARGET_BYTES, respace
from toolkit.kernels.routes import follow
from toolkit.kernels.rules import Codec

WIDEST = 16  # bytes in one access

# Replaced when a kernel is compiled. A size is one element's bytes; a width is one access's.
SIZE = TARGET_SIZE = WIDTH = TARGET_WIDTH = LANES = JOINING = 1


def load(address: int, width: int) -> tuple[int, int]:
    """One aligned access of 1 to 16 bytes, as its low and high words."""
    if address % width:
        raise ValueError("a misaligned access, which would fault on a GPU")
    value = int.from_bytes(ctypes.string_at(address, width), "little")
    return i64(value), i64(value >> 64)


def store(address: int, width: int, low: int, high: int) -> None:
    load(address, width)
    ctypes.memmove(address, (low % 2**64 + (high % 2**64 << 64)).to_bytes(16, "little"), width)


def low_bytes(word: int, size: int) -> int:
    return i64(word) if size == 8 else i64(word) & ((1 << (8 * size)) - 1)


def cast(
    thread: int, threads: int, source: int, target: int, groups: int, count: int,
    first: Codec, second: Codec, third: Codec,
) -> None:  # fmt: skip
    """`groups` wide accesses, and then the rest of the `count` elements one by one."""
    group = thread
    while group < groups:
        low, high = load(source + group * WIDTH, WIDTH)
        new_low, new_high = i64(0), i64(0)
        for k in range(WIDTH // SIZE):
            word = (low if k * SIZE < 8 else high) >> (8 * (k * SIZE % 8))
            bits = low_bytes(follow(low_bytes(word, SIZE), first, second, third), TARGET_SIZE)
            bits <<= 8 * (k * TARGET_SIZE % 8)
            new_low |= bits if k * TARGET_SIZE < 8 else 0
            new_high |= 0 if k * TARGET_SIZE < 8 else bits
        store(target + group * TARGET_WIDTH, TARGET_WIDTH, new_low, new_high)
        group += threads
    index = groups * (WIDTH // SIZE) + thread
    while index < count:
        bits = i64(follow(load(source + index * SIZE, SIZE)[0], first, second, third))
        store(target + index * TARGET_SIZE, TARGET_SIZE, bits, 0)
        index += threads


def move(in_whole: int, in_piece: int) -> None:
    low, high = load(in_piece if JOINING else in_whole, WIDTH)
    store(in_whole if JOINING else in_piece, WIDTH, low, high)


def copy_pieces(
    thread: int, threads: int, whole: int, total: int, row_bytes: int, table: int, pieces: int
) -> None:
    """`table` holds each piece's address and its start within a row, and then the row's end."""
    row, column = divmod(thread * WIDTH, row_bytes)
    more_rows, more_columns = divmod(threads * WIDTH, row_bytes)  # no division inside the loop
    while row * row_bytes + column < total:
        piece, beyond = 0, pieces
        while beyond - piece > 1:
            middle = (piece + beyond) >> 1
            if load(table + 16 * middle + 8, 8)[0] <= column:
                piece = middle
            else:
                beyond = middle
        address, start = load(table + 16 * piece, 16)
        run = load(table + 16 * beyond + 8, 8)[0] - start
        move(whole + row * row_bytes + column, address + row * run + column - start)
        row, column = row + more_rows, column + more_columns
        if column >= row_bytes:
            row, column = row + 1, column - row_bytes


def transposed_word(words: tuple[int, ...], number: int) -> int:
    """Word `number` of a small matrix of WIDTH-byte elements, after it is transposed."""
    across = LANES if JOINING else WIDEST // WIDTH
    down = LANES * WIDEST // WIDTH // across
    result = i64(0)
    for k in range(8 // WIDTH):
        element = number * (8 // WIDTH) + k
        byte = (element % across * down + element // across) * WIDTH
        result |= low_bytes(words[byte // 8] >> (8 * (byte % 8)), WIDTH) << (8 * WIDTH * k)
    return result


def store_transposed(address: int, words: tuple[int, ...], number: int) -> None:
    store(address, WIDEST, transposed_word(words, number), transposed_word(words, number + 1))


def shuffle(
    thread: int, threads: int, whole: int, rows: int, planes: tuple[int, int, int, int]
) -> None:
    """2 to 4 pieces with one element in each row: wide accesses, transposed in registers."""
    group, groups = thread, rows * WIDTH // WIDEST
    while group < groups:
        block, offset = whole + group * LANES * WIDEST, group * WIDEST
        a = load(planes[0] + offset if JOINING else block, WIDEST)
        b = load(planes[1] + offset if JOINING else block + 16, WIDEST)
        c = load(planes[2] + offset if JOINING else block + 32, WIDEST) if LANES > 2 else a
        d = load(planes[3] + offset if JOINING else block + 48, WIDEST) if LANES > 3 else a
        words = a[0], a[1], b[0], b[1], c[0], c[1], d[0], d[1]
        # Written out, because as a loop this is not unrolled and the shifts stay variable.
        store_transposed(block if JOINING else planes[0] + offset, words, 0)
        store_transposed(block + 16 if JOINING else planes[1] + offset, words, 2)
        if LANES > 2:
            store_transposed(block + 32 if JOINING else planes[2] + offset, words, 4)
        if LANES > 3:
            store_transposed(block + 48 if JOINING else planes[3] + offset, words, 6)
        group += threads
    row = groups * WIDEST // WIDTH + thread
    while row < rows:
        for lane in range(LANES):
            move(whole + (row * LANES + lane) * WIDTH, planes[lane] + row * WIDTH)
        row += threads


def regroup(
    thread: int, threads: int, source: int, size: int, target: int, target_size: int
) -> None:
    """Pack or unpack. A last, short group goes byte by byte."""
    groups = min(size // SOURCE_BYTES, target_size // TARGET_BYTES)
    for group in range(thread, groups + 1, threads):
        first, target_first, word = group * SOURCE_BYTES, group * TARGET_BYTES, i64(0)
        if group < groups:
            for byte in range(0, SOURCE_BYTES, WIDTH):
                word |= load(source + first + byte, WIDTH)[0] << (8 * byte)
            word = respace(word)
            for byte in range(0, TARGET_BYTES, TARGET_WIDTH):
                store(target + target_first + byte, TARGET_WIDTH, word >> (8 * byte), 0)
        else:
            for byte in range(size - first):
                word |= load(source + first + byte, 1)[0] << (8 * byte)
            word = respace(word)
            for byte in range(target_size - target_first):
                store(target + target_first + byte, 1, word >> (8 * byte), 0)


def restride(
    thread: int, threads: int, packed: int, count: int, strided: int, table: int, rank: int
) -> None:
    """Between a strided tensor and a contiguous one. `table` holds each extent and its stride."""
    for index in range(thread, count, threads):
        rest, offset = index, 0
        for axis in range(rank - 1, -1, -1):
            extent, stride = load(table + 16 * axis, 16)
            rest, offset = rest // extent, offset + rest % extent * stride
        move(packed + index * WIDTH, strided + offset)
