"""The one page, with its styles and scripts inside it, so that it loads nothing whether served or saved."""

import base64
import hashlib
from functools import cache
from pathlib import Path
from typing import NamedTuple

_STATIC = Path(__file__).with_name("static")
_STYLES = ("vendor/uPlot.min.css", "page.css")
# One script, in this order. Each file uses only what earlier ones define.
_SCRIPTS = (
    "vendor/uPlot.iife.min.js",
    "common.js",
    "model.js",
    "fills.js",
    "queries.js",
    "timeline.js",
    "tasks.js",
    "memory.js",
    "progress.js",
    "graph.js",
    "profile.js",
    "findings.js",
    "main.js",
)


class Page(NamedTuple):
    #: A snapshot goes between these two for a saved page; with nothing there, the page asks its server.
    before: bytes
    after: bytes
    policy: str


@cache
def page(*, is_live: bool) -> Page:
    style = "\n".join(map(_read, _STYLES))
    script = f'"use strict";\n/*\n{_read("vendor/uPlot.LICENSE")}*/\n' + "\n".join(map(_read, _SCRIPTS))
    # Trusted types make the browser refuse to parse any string as markup.
    policy = (
        f"default-src 'none'; script-src '{_digest(script)}'; style-src '{_digest(style)}'; img-src data:; "
        f"connect-src '{'self' if is_live else 'none'}'; base-uri 'none'; form-action 'none'; "
        "require-trusted-types-for 'script'"
    )
    html = _read("page.html").replace("{policy}", policy).replace("{style}", style).replace("{script}", script)
    before, _, after = html.encode().partition(b"{snapshot}")
    return Page(before, after, policy)


def _read(name: str) -> str:
    return (_STATIC / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
