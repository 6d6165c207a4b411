"""Writes a file so that an interrupt or a full disk leaves it whole, or as it was."""

import os
import shutil
from pathlib import Path


def write_whole(path: Path, content: bytes) -> None:
    """It writes beside the file, and then renames. A link, and the file's mode, are kept."""
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        path.write_bytes(content)
        return
    target = path.resolve()
    partial = target.with_name(f".{os.urandom(6).hex()}.partial")
    try:
        partial.write_bytes(content)
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)
