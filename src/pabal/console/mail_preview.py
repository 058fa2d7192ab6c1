"""The frame in which the console shows an email's HTML, which anyone with a key may have written.

The console's own policy forbids parsing markup, so this page has a policy of its own. It has no
origin, and so no session. It passes the HTML to an inner frame that can neither run scripts, load
anything nor follow links.
"""

import hashlib
from base64 import b64encode

from starlette.requests import Request
from starlette.responses import HTMLResponse

_SCRIPT = """
addEventListener("message", ({ source, data }) => {
  if (source === parent) document.querySelector("iframe").srcdoc = data;
});
"""
_PAGE = f"""<!doctype html>
<meta charset="utf-8">
<style>
html, body, iframe {{ display: block; width: 100%; height: 100%; margin: 0; border: 0 }}
</style>
<iframe sandbox></iframe>
<script>{_SCRIPT}</script>
"""
_POLICY = (
    "sandbox allow-scripts",
    "default-src 'none'",
    f"script-src 'sha256-{b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()}'",
    "style-src 'unsafe-inline'",
    "img-src data:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'self'",
)


async def mail_preview(_: Request) -> HTMLResponse:
    """Serve the empty frame. The console posts the HTML to it as a message."""
    return HTMLResponse(_PAGE, headers={"Content-Security-Policy": "; ".join(_POLICY)})
