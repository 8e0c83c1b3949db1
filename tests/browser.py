"""The Chromium on PATH, driven by Playwright."""

import contextlib
import shutil
from dataclasses import dataclass, field

import pytest

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
MARKUP = "<script>document.title='run'</script><img src=x onerror=\"document.title='run'\">"


@contextlib.contextmanager
def chromium():
    """Playwright holds this thread's event loop while it runs, so keep the block to one test module."""
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("Chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=QUIET)
        yield browser
        browser.close()


@dataclass
class Visit:
    page: object
    requests: list = field(default_factory=list)
    errors: list = field(default_factory=list)


def visit(browser, url, **context):
    seen = Visit(browser.new_page(**{"viewport": {"width": 1200, "height": 900}, **context}))
    seen.page.on("request", lambda request: seen.requests.append(request.url))
    seen.page.on("pageerror", lambda error: seen.errors.append(str(error)))
    seen.page.on("console", lambda message: message.type == "error" and seen.errors.append(message.text))
    seen.page.goto(url)
    return seen
