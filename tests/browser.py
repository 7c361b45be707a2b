from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from .servers import program

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@contextmanager
def logged_in(address, username, password, **options):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=OFFLINE)
        page = browser.new_page(**options)
        page.goto(f"http://{address}/admin/celery_qrot/pool/")
        page.get_by_label("Username").fill(username)
        page.get_by_label("Password:").fill(password)
        page.get_by_role("button", name="Log in").click()
        page.wait_for_selector("#qrot-overview")
        yield page
        browser.close()
