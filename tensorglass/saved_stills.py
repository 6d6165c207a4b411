"""A Jupyter server extension, so that a saved notebook has each explorer's latest picture.

A kernel updates an output only through the page that ran its cell. Once that page is reloaded, the
controls still work, but the still picture that the page would save stays as it was. So the kernel
also leaves each new still in a folder of the server's, and the server puts it in as it saves.
Installing the package turns this on, by way of `saved_stills.json`.
"""

import atexit
import json
import os
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from tensorglass.files import write_whole

FOLDER_VARIABLE = "TENSORGLASS_STILLS"  # the server sets it, and its kernels inherit it
NOTEBOOK_VARIABLE = "JPY_SESSION_NAME"  # Jupyter sets it
NAME_KEY = "tensorglass_still"  # in an output's metadata


def is_served() -> bool:
    """In the kernel: whether its server has this extension, and has named its notebook."""
    return os.path.isdir(os.environ.get(FOLDER_VARIABLE, "")) and NOTEBOOK_VARIABLE in os.environ


def leave(name: str, data: dict[str, Any], metadata: dict[str, Any]) -> None:
    """In the kernel: leave the output of this `name` for the server, if there is one to take it."""
    if is_served():
        notebook = PurePath(os.environ[NOTEBOOK_VARIABLE]).name
        still = {"notebook": notebook, "data": data, "metadata": metadata}
        write_whole(Path(os.environ[FOLDER_VARIABLE], name), json.dumps(still).encode())


def put_in(folder: Path, model: dict[str, Any], path: str) -> None:
    """In the server: renew the stills of the notebook that is about to be saved at `path`."""
    if model.get("type") != "notebook":
        return
    for cell in model.get("content", {}).get("cells", []):
        for output in cell.get("outputs", []):
            name = str(output.get("metadata", {}).get(NAME_KEY))
            if not re.fullmatch("tg-[0-9a-f]+", name):
                continue
            with suppress(OSError):  # its controls were never touched
                still = json.loads((folder / name).read_bytes())
                if still["notebook"] == PurePath(path).name:  # a copy keeps its own pictures
                    output.update(data=still["data"], metadata=still["metadata"])


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(server: Any) -> None:
    folder = Path(tempfile.mkdtemp(prefix="tensorglass-stills-"))  # readable by this user alone
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    server.contents_manager.register_pre_save_hook(
        lambda model, path, **_: put_in(folder, model, path)
    )
    os.environ[FOLDER_VARIABLE] = str(folder)
