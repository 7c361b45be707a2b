"""The admin in Chromium, under a strict Content-Security-Policy, after a real run."""

from playwright.sync_api import expect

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
        page.locator(".qrot-columns rect").first.hover()
        expect(page.locator(".qrot-readout")).to_contain_text("slots busy")

        page.get_by_label("Slots").fill("5")
        page.get_by_role("button", name="Pin", exact=True).click()
        size_becomes(worker, 5)
        expect(page.locator(".qrot-state")).to_have_text("overridden")  # With no reload.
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
