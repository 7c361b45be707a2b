"""The admin in Chromium, under a strict Content-Security-Policy, after a real run."""

import signal
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from .. import servers
from ..browser import logged_in
from ..site import size_becomes

expect.set_options(timeout=60_000)


def test_an_operator_reads_the_charts_and_a_real_worker_obeys_the_controls(deploy):
    site = deploy({"TARGET_WAIT": 20})
    create = "User.objects.create_superuser('operator', password='secret')"
    site.manage("shell", "-c", create, check=True)
    worker, address = site.worker("--autoscale=8,1"), site.web()
    site.beat()
    site.until(lambda s: s["current"] == 1)
    site.send(60, 1)
    site.finish()
    size_becomes(worker, 1)

    with logged_in(address, "operator", "secret") as page:
        complaints, hosts = [], set()
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("request", lambda request: hosts.add(request.url.split("/")[2]))
        page.get_by_role("link", name="celery", exact=True).click()
        page.get_by_role("link", name="15 minutes").click()
        expect(page.locator("#qrot-on-time")).to_have_text("100%")
        assert page.locator("[data-series=backlog]").bounding_box()["height"] > 100
        page.locator(".qrot-columns rect").last.hover()
        expect(page.locator(".qrot-readout")).to_contain_text("slots busy")

        page.get_by_label("Slots").fill("5")
        page.get_by_role("button", name="Pin", exact=True).click()
        size_becomes(worker, 5)
        expect(page.locator(".qrot-reason")).to_contain_text("the size is pinned")  # No reload.
        site.until(lambda s: s["current"] == 5)
        page.get_by_role("button", name="Pause").click()
        page.get_by_role("button", name="Remove the pin").click()
        assert [s["state"] for s in site.ticks(4)][-1] == "paused"
        assert len(worker.children()) == 5
        page.get_by_role("button", name="Resume").click()
        size_becomes(worker, 1)

        page.set_viewport_size({"width": 375, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        page.locator("#content").get_by_role("link", name="History").click()
        expect(page.get_by_role("row", name="the size is pinned").last).to_contain_text("Reached 5")
        assert [text for text in complaints if "404" not in text] == []  # No favicon.
        assert hosts == {address}


FILL = """
import time
from tests import history
from celery_qrot.django.models import *
User.objects.create_superuser("operator", password="secret")
pool, now = history.pool("main", interval=600, reason="Holding at 4: all is well"), time.time()
ages = range(0, 3600, 5)
Sample.objects.bulk_create(history.sample(pool, now - ago, size=ago % 7) for ago in ages)
Decision.objects.bulk_create(history.decision(pool, now - ago) for ago in range(0, 3600, 30))
name = "shop." + "long" * 60
Task.objects.create(key="a", name=name, mean=1, spread=0, source="recorded", seen_at=now)
"""


@pytest.fixture
def visit(deploy):
    site = deploy(broker="memory://")
    site.manage("shell", "-c", FILL, check=True)
    with ExitStack() as stack:
        yield (
            site,
            lambda **options: stack.enter_context(
                logged_in(site.web(), "operator", "secret", **options)
            ),
        )


def test_a_page_stays_fresh_under_the_pointer_and_says_when_it_is_not(visit):
    site, log_in = visit
    page = log_in()
    page.get_by_role("link", name="main", exact=True).click()
    page.locator(".qrot-columns rect").nth(90).hover()
    reading = page.locator(".qrot-readout").inner_text()
    page.get_by_role("link", name="6 hours").focus()
    page.evaluate("getSelection().selectAllChildren(document.querySelector('.qrot-figures dt'))")
    site.query("update celery_qrot_pool set status = json_set(status, '$.target', 77)")
    site.pause("main")
    expect(page.locator(".qrot-figures")).to_contain_text("target 77 s")
    expect(page.get_by_role("button", name="Resume")).to_be_visible()
    assert page.locator(".qrot-readout").inner_text() == reading
    expect(page.get_by_role("link", name="6 hours")).to_be_focused()

    notice = page.locator("#qrot-offline")
    for answer, words in (
        (lambda r: None, "not answering"),
        (lambda r: r.fulfill(status=500), "error 500"),
    ):
        page.route("**/change/", answer)
        expect(notice).to_contain_text(words)
        page.unroute("**/change/")
    expect(notice).to_be_hidden()
    site.query("delete from django_session")
    expect(notice).to_contain_text("signed out")
    assert page.evaluate("getSelection().toString()") == "Started on time"


def test_a_bad_pin_is_refused_in_view_and_a_point_leads_to_its_decisions(visit):
    page = visit[1]()
    page.get_by_role("link", name="main", exact=True).click()
    page.get_by_label("Slots").fill("500")
    page.get_by_role("button", name="Pin", exact=True).click()
    expect(page.get_by_text("Choose from 1 to 20")).to_be_in_viewport()
    page.locator(".qrot-columns rect").nth(30).click()
    expect(page.get_by_label("To", exact=True)).not_to_be_empty()
    assert 10 < page.locator("#result_list tbody tr").count() < 30


def test_our_breadcrumbs_look_like_the_admins_own(visit):
    page = visit[1]()
    root, looks = page.url.removesuffix("pool/"), []
    for path in ("task/", "pool/", "latetasks/"):
        page.goto(root + path)
        bar = page.locator(".breadcrumbs")
        background = bar.evaluate("bar => getComputedStyle(bar).backgroundColor")
        link = bar.locator("a").first.evaluate("link => getComputedStyle(link).color")
        looks.append((background, link, bar.locator("a").first.bounding_box()["x"]))
    assert looks == [looks[0]] * 3


def test_pages_fit_every_width_and_a_finger_reads_values(visit):
    page = visit[1](has_touch=True)
    root = page.url.removesuffix("pool/")
    for width in (1100, 1024, 800, 375):
        page.set_viewport_size({"width": width, "height": 800})
        for path in ("pool/", "latetasks/", "task/", "decision/", "pool/1/change/"):
            page.goto(root + path)
            right = page.evaluate(
                "document.querySelector('#content table, .qrot').getBoundingClientRect().right"
            )
            assert max(right, page.evaluate("document.documentElement.scrollWidth")) <= width, path
    touch, readings = page.context.new_cdp_session(page), set()
    page.locator(".qrot-columns").scroll_into_view_if_needed()
    y = page.locator(".qrot-columns").bounding_box()["y"] + 150
    for kind, x in (("touchStart", 100), ("touchMove", 180), ("touchMove", 260)):
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y}]})
        page.wait_for_function(
            "seen => !seen.includes(document.querySelector('.qrot-readout').innerText)",
            arg=[*readings],
        )
        readings.add(page.locator(".qrot-readout").inner_text())
    assert all("slots busy" in reading for reading in readings)
    page.goto(root + "decision/")
    expect(page.get_by_role("link", name="Grew")).to_be_in_viewport()


def test_on_postgresql_the_pages_tell_of_a_broker_outage(deploy, redis):
    with servers.postgresql() as database:
        site = deploy(DATABASES={"default": database})
        site.manage("migrate", check=True)
        site.manage("shell", "-c", "User.objects.create_superuser('operator', password='secret')")
        site.worker("-c", "2")
        site.beat()
        site.send(5, 0)
        with logged_in(site.web(), "operator", "secret") as page:
            expect(page.locator(".qrot-state")).to_have_text("scaling")
            redis.process.signal(signal.SIGKILL)
            expect(page.locator("[data-label=Backlog]")).to_have_text("unknown")
            expect(page.locator("[data-label=Why]")).to_contain_text("Check that the broker is up")
            root = page.url.removesuffix("pool/")
            for path, words in {
                "pool/1/change/": "could not be read",
                "latetasks/": "of 5 tasks",
                "decision/?kind=error": "Unknown",
                "task/": "100.0%",
                "incident/": "Incidents",
            }.items():
                page.goto(root + path)
                expect(page.locator("#content")).to_contain_text(words)
