"""A course folder, in which nothing that someone has changed is ever written over."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from tensorglass.course import notebooks, source
from tensorglass.course.saved_notebooks import cells_of
from tensorglass.files import write_whole
from toolkit.errors import counted

RECORD = ".tensorglass.json"
# How the digests of 0.1.0's notebooks begin: an untouched one holds nobody's work.
_RELEASED = """857ad1ea 4844e950 49143da7 5f38c5c3 b49f7980 6817f644 0d80a3fa
3e2d7ce1 907337e6 30f30305 be512759 7ab050e5 c8769876"""


def hand_out(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write each file, unless it has changed since it was last written here."""
    written = 0
    with _record(folder) as record:
        for name, content in files.items():
            path = folder / name
            if _is_spare(path, record.get(name)):
                _write(path, content)
            if path.read_bytes() == content:
                record[name], written = _digest(content), written + 1
            else:
                print(f"Kept your own {path}. For a fresh copy, rename it and run this again.")
    print(f"Up to date in {folder}: {counted(written, 'file')}.")


def carry_over(tracked: Path, folder: Path) -> None:
    """Copy, once, whatever someone has changed or added among a clone's own notebooks."""
    with _record(folder) as record:
        for path in sorted(tracked.rglob("*")):
            name = path.relative_to(tracked).as_posix()
            is_hidden = any(part.startswith(".") for part in name.split("/"))
            if not path.is_file() or is_hidden or _is_untouched(path):
                continue
            content, origin = path.read_bytes(), f"../{tracked.name}/{name}"
            if record.get(origin) == _digest(content):
                continue
            target = folder / name
            if not _is_spare(target, record.get(name)) and target.read_bytes() != content:
                others = (target.with_stem(f"{target.stem}_carried_{k}") for k in count(1))
                target = next(other for other in others if not other.exists())
            _write(target, content)
            record[origin] = _digest(content)
            print(f"Copied your work from {path} to {target}. Carry on there.")


def _is_untouched(path: Path) -> bool:
    if _digest(path.read_bytes())[:8] in _RELEASED.split():
        return True
    if path.name == "README.md":
        return b"These notebooks are generated from" in path.read_bytes()
    if path.suffix != ".ipynb" or path.stem not in source.lessons():
        return False
    fresh = notebooks.notebook(path.stem).cells
    return [cell.source for cell in cells_of(path) or ()] == [cell.source for cell in fresh]


@contextmanager
def _record(folder: Path) -> Iterator[dict[str, str]]:
    """The digest of each file as it was written. It is saved even after an interrupt."""
    record: dict[str, str] = {}
    with suppress(OSError, ValueError, TypeError, KeyError):
        record = dict(json.loads((folder / RECORD).read_bytes())["files"])
    try:
        yield record
    finally:
        _write(folder / RECORD, json.dumps({"format": 1, "files": record}, indent=1).encode())


def _is_spare(path: Path, recorded: str | None) -> bool:
    """Whether it may be written over: it is absent, empty, or as we wrote it."""
    return not path.exists() or _digest(path.read_bytes()) in (recorded, _digest(b""))


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, content)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
