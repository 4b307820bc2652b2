"""Headless Chromium, for the dashboard's tests and benchmark."""

import contextlib
import os
import shutil
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=30_000)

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


@contextlib.contextmanager
def opened(browser, address, **options):
    """Fails if the page complains, opens a dialog, or asks for anything but itself and its session's state."""
    is_saved, problems = isinstance(address, Path), []
    address = address.absolute().as_uri() if is_saved else address
    allowed = (address, address.partition("?")[0] + "state?")
    with browser.new_context(**{"viewport": {"width": 1280, "height": 800}, "offline": is_saved, **options}) as context:
        page = context.new_page()
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith(allowed) or problems.append(request.url))
        page.goto(address)
        expect(page.locator("body")).to_have_attribute("data-state", "saved" if is_saved else "live")
        yield page
        assert not problems


def pixels(page, chart, colour):
    """How many of a chart's pixels have a colour."""
    count = """(canvas, [r, g, b]) => {
        const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
        copy.drawImage(canvas, 0, 0);
        const data = copy.getImageData(0, 0, canvas.width, canvas.height).data;
        let found = 0;
        for (let at = 0; at < data.length; at += 4) found += data[at] == r && data[at + 1] == g && data[at + 2] == b;
        return found;
    }"""
    return page.locator(f"{chart} canvas").evaluate(count, list(bytes.fromhex(colour)))
