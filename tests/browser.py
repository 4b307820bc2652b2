"""Headless Chromium, for the dashboard's tests and benchmark."""

import contextlib
import os
import shutil

from playwright.sync_api import sync_playwright

_FLAGS = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"
# No name resolves, so nothing but loopback's address can be reached.
_NO_NAMES = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


@contextlib.contextmanager
def chromium():
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    assert path, "this needs Chromium: install it (apt-get install chromium), or name it in CHROMIUM"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=[*_FLAGS.split(), _NO_NAMES])
        try:
            yield browser
        finally:
            browser.close()
