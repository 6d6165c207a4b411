"""A self-contained HTML page, and the script that its pictures share."""

import base64
import hashlib
from functools import cache
from html import escape
from pathlib import Path

from toolkit.tables import printable


@cache
def picture_script() -> str:
    """What brings pictures to life, less its comments and indents: each picture carries a copy."""
    lines = Path(__file__).with_name("live.js").read_text("utf-8").splitlines()
    return "\n".join(line for line in map(str.strip, lines) if line and not line.startswith("//"))


def html_page(title: str, body: str) -> str:
    """A whole page, which can load nothing, and run nothing but the pictures' script."""
    digest = base64.b64encode(hashlib.sha256(picture_script().encode()).digest()).decode()
    return f"""<!doctype html>
<html lang="en" class="tg-page">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline';
               script-src 'sha256-{digest}'">
<title>{escape(printable(title))}</title>
<style>
html {{ color-scheme: light dark; background: light-dark(#fff, #111) }}
body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 900px; margin: 2em auto; padding: 0 1em }}
img {{ max-width: 100%; border: 1px solid #8885; border-radius: 6px }}
pre {{ padding: .6em 1em; white-space: pre-wrap; border-left: 3px solid #8885; font-size: 14px }}
pre.code {{ background: #8881; border-color: #3b82d6 }}
table {{ border-collapse: collapse; margin: 1em 0; font-size: 14px }}
td, th {{ padding: .2em .7em; border-bottom: 1px solid #8885 }}
</style>
{body}
</html>
"""
