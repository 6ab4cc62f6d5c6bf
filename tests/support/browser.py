"""A real browser: the Chromium on PATH, headless, with its own background traffic turned off."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium():
    """Playwright's `Browser`, which resolves no name but localhost. Skips the test where there is none.

    Playwright holds this thread's event loop while it is open, so keep it no longer than a test module.
    """
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("chromium is not on PATH")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=_QUIET) as browser,
    ):
        yield browser


def texts(page, selector):
    """What each match shows, with its white space evened out."""
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]
