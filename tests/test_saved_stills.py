import pytest

from tensorglass import saved_stills


@pytest.mark.parametrize(
    ("name", "path", "saved"),
    [("tg-0a", "work/a.ipynb", "new"), ("tg-0a", "a-Copy1.ipynb", "old"), ("tg-0b", "a.ipynb", "old"), ("./tg-0a", "a.ipynb", "old")],
)  # fmt: skip
def test_only_that_explorer_in_that_notebook_is_renewed(monkeypatch, tmp_path, name, path, saved):
    monkeypatch.setenv(saved_stills.FOLDER_VARIABLE, str(tmp_path))
    monkeypatch.setenv(saved_stills.NOTEBOOK_VARIABLE, "/home/work/a.ipynb")
    saved_stills.leave("tg-0a", {"text/plain": "new"}, {})
    output = {"data": {"text/plain": "old"}, "metadata": {saved_stills.NAME_KEY: name}}
    cells = [{"source": "text"}, {"outputs": [{"text": "a stream"}, output]}]
    saved_stills.put_in(tmp_path, {"type": "notebook", "content": {"cells": cells}}, path)
    assert output["data"] == {"text/plain": saved}
