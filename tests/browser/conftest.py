"""Headless Chromium, as found on PATH."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

WAIT_MS = 60_000
# The shell opens a page for a quarter of the CPU, since it builds no window around it.
PROGRAMS = ("chromium-headless-shell", "chromium", "chromium-browser")
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
USERNAME, PASSWORD = "operator", "a password for one test"

expect.set_options(timeout=WAIT_MS)


# Playwright keeps an event loop running in this thread, under which Django refuses to query. So it ends with
# the module, and its tests reach the databases through `system.sql`. Start the system in a module fixture.
@pytest.fixture(scope="module")
def browser(django_db_setup):
    program = next(filter(None, map(shutil.which, PROGRAMS)), None)
    if program is None:
        pytest.skip("browser tests need chromium on PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=FLAGS) as running:
        yield running


@pytest.fixture
def page(browser):
    """A fresh page. A script error on it fails the test. `page.emulate_media(color_scheme="dark")` turns it dark."""
    errors = []
    with browser.new_context(viewport={"width": 1400, "height": 900}) as context:
        context.set_default_timeout(WAIT_MS)
        opened = context.new_page()
        opened.on("pageerror", lambda error: errors.append(error))
        yield opened
    assert errors == []


@pytest.fixture(scope="module")
def sessions():
    """Cookies by system. Checking a password costs more than most tests here do."""
    return {}


@pytest.fixture
def log_in(page, sessions):
    """`log_in(system)` makes a superuser there if need be, and leaves `page` on the admin's front page."""

    def as_operator(system):
        if not system.sql("orders", "SELECT id FROM auth_user WHERE username = %s", [USERNAME]):
            arguments = ["--no-input", "--username", USERNAME, "--email", "operator@example.com"]
            system.seckill("createsuperuser", *arguments, env={"DJANGO_SUPERUSER_PASSWORD": PASSWORD})
        page.context.add_cookies(sessions.get(system.name, []))
        page.goto(f"{system.url}/admin/")
        if "/login/" in page.url:
            page.get_by_label("Username").fill(USERNAME)
            page.get_by_label("Password").fill(PASSWORD)
            page.get_by_role("button", name="Log in").click()
            page.wait_for_url(f"{system.url}/admin/")
            sessions[system.name] = page.context.cookies()

    return as_operator
