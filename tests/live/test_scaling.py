"""Beat, Redis and real workers."""

from ..servers import wait_for
from ..site import size_becomes


def test_with_no_settings_a_plain_worker_rests_at_one_and_clears_a_burst_on_time(deploy):
    site = deploy(every=5)
    worker = site.worker("-c", "8")
    site.beat()
    size_becomes(worker, 1)
    site.send(150, 1)
    sizes = set()
    wait_for(lambda: sizes.add(len(worker.children())) or len(site.events("end")) == 150)
    site.finish()
    assert site.late_share(30) == 0
    assert 5 <= max(sizes) <= 8
    size_becomes(worker, 1)
    assert "ERROR" not in worker.output
