"""Lists every file that was handed in, through folders, links and zips, which stay packed.

Canvas gives one flat zip, of `smithann_LATE_123_4567_work.ipynb` and the like. Moodle gives a zip
with a folder such as `Ann Smith_123_assignsubmission_file` for each student. In both, a student's
own zip lies inside, and a file's path begins with the student's name, so it names the row.
"""

import io
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from tensorglass.course.saved_notebooks import SavedCell, cells_in

MOST_MEGABYTES = 200  # of one notebook, or of one zip within a zip, which are read into memory
DEEPEST_ZIP = 4  # the site's zip, a student's, and some to spare; a zip can hold itself
_UTF8_NAME = 0x800  # a zip entry's flag
# What tools leave in a folder. These hold nobody's work, or only an older copy of it.
_CLUTTER = {
    ".ipynb_checkpoints", ".virtual_documents", ".jupyter", ".tensorglass.json", "__pycache__",
    ".git", ".gitignore", ".idea", ".vscode", ".venv", "site-packages",
    "__MACOSX", ".DS_Store", "Thumbs.db", "desktop.ini",
}  # fmt: skip
_OTHER_ARCHIVES = (".7z", ".rar", ".tar", ".gz", ".tgz", ".bz2", ".xz")


class Submission(NamedTuple):
    """A notebook's cells; or None, and why it cannot be marked."""

    name: str
    cells: list[SavedCell] | None
    why_not: str = ""


def submissions_in(handed_in: Path, leave_out: Path | None = None) -> list[Submission]:
    """By name, which is the path from the folder or zip that is given."""
    if handed_in.is_dir():
        found = _in_folder(handed_in, "", [], leave_out.resolve() if leave_out else None)
    elif handed_in.suffix.lower() == ".zip":
        found = _in_zip(handed_in, handed_in.name, "", depth=1)
    else:
        found = _in_file(handed_in, handed_in.name)
    return sorted(found, key=lambda submission: submission.name)


def _is_clutter(part: str) -> bool:
    return part in _CLUTTER or part.startswith("._")


def _unmarked(name: str, why: str) -> Submission:
    return Submission(name, None, f"not marked: {why}")


def _in_folder(
    folder: Path, prefix: str, outer: list[Path], leave_out: Path | None
) -> Iterator[Submission]:
    """`outer` holds the real paths of the folders that led here."""
    real, name = folder.resolve(), prefix.rstrip("/") or folder.name
    if any(path.is_relative_to(real) for path in outer):
        yield _unmarked(name, "it is a link to a folder that holds it")
        return
    try:
        paths = [path for path in folder.iterdir() if not _is_clutter(path.name)]
        folders = [path for path in paths if path.is_dir()]
    except OSError as error:
        yield _unmarked(name, f"it cannot be opened: {error.strerror}")
        return
    if prefix and not paths:
        yield _unmarked(name, "this folder holds no work")
    for path in paths:
        if path in folders:
            yield from _in_folder(path, f"{prefix}{path.name}/", [*outer, real], leave_out)
        elif real / path.name != leave_out:
            yield from _in_file(path, prefix + path.name)


def _in_file(path: Path, name: str) -> Iterator[Submission]:
    if not path.is_file():
        yield _unmarked(name, "it is a broken link, or not a plain file")
    elif path.suffix.lower() == ".zip":  # on disk, it may have any size
        yield from _in_zip(path, name, f"{name}/", depth=1)
    else:
        yield from _in_content(name, path.stat().st_size, path.read_bytes, depth=0)


def _in_zip(source: Path | io.BytesIO, name: str, prefix: str, depth: int) -> Iterator[Submission]:
    if depth > DEEPEST_ZIP:
        yield _unmarked(name, f"it lies within {DEEPEST_ZIP} other zips")
        return
    try:
        archive = zipfile.ZipFile(source)
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        yield Submission(name, None, "damaged: it cannot be read as a zip")
        return
    with archive:
        paths = {entry: _path_of(entry) for entry in archive.infolist() if not entry.is_dir()}
        work = [entry for entry, path in paths.items() if not any(map(_is_clutter, path.parts))]
        if not work:
            yield _unmarked(name, "this zip holds no work")
        for entry in work:
            read = partial(_unzipped, archive, entry)
            yield from _in_content(f"{prefix}{paths[entry]}", entry.file_size, read, depth)


def _path_of(entry: zipfile.ZipInfo) -> PurePosixPath:
    """Many tools write names in UTF-8 without setting the flag, and some write backslashes."""
    name = entry.filename
    if not entry.flag_bits & _UTF8_NAME:
        name = entry.orig_filename.encode("cp437").decode(errors="replace")
    return PurePosixPath(name.replace("\\", "/"))


def _unzipped(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    with archive.open(entry) as file:
        return file.read(entry.file_size)


def _in_content(
    name: str, size: int, read: Callable[[], bytes], depth: int
) -> Iterator[Submission]:
    """A notebook is known by what it holds, since a browser may have saved it as `.ipynb.txt`."""
    if size > MOST_MEGABYTES * 10**6:
        yield _unmarked(name, f"it is over {MOST_MEGABYTES} MB")
        return
    try:
        content = read()
    except Exception as error:  # each of a zip's methods has errors of its own
        why = "it needs a password" if "password" in str(error) else f"it cannot be read: {error}"
        yield _unmarked(name, why)
        return
    suffix = PurePosixPath(name).suffix.lower()
    if suffix == ".zip" or (suffix == ".ipynb" and content.startswith(b"PK")):
        yield from _in_zip(io.BytesIO(content), name, f"{name}/", depth + 1)
    elif (cells := cells_in(content)) is not None:
        yield Submission(name, cells)
    elif suffix == ".ipynb":
        yield Submission(name, None, "damaged: it cannot be read as a notebook")
    elif suffix in _OTHER_ARCHIVES:
        yield _unmarked(name, "only zips are opened, so unpack this archive")
    else:
        yield _unmarked(name, "it is not a notebook")
