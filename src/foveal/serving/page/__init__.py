"""The page at `/`. It is one document, which may run only its own script and ask only its own server."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from string import Template

from starlette.responses import HTMLResponse

from foveal.core.drawing import PALETTE
from foveal.geometry.keypoints import DRAWN_FROM


def page_response() -> HTMLResponse:
    html, policy = _page()
    return HTMLResponse(html, headers={"Content-Security-Policy": policy, "Cache-Control": "no-cache"})


@cache
def _page() -> tuple[str, str]:
    html, style, *scripts = (
        (files(__name__) / name).read_text("utf-8") for name in ("page.html", "style.css", "drawing.js", "script.js")
    )
    script, palette = "".join(scripts), " ".join(f"#{bytes(colour).hex()}" for colour in PALETTE)
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; img-src blob: data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
    return Template(html).substitute(style=style, script=script, palette=palette, drawn_from=DRAWN_FROM), policy


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
