import re
import signal
import sys

import psutil
import requests

from ..servers import Process
from ..site import ROOT


def test_the_demo_needs_no_server_and_cleans_up_on_ctrl_c(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    command = [sys.executable, ROOT / "example_project/demo.py"]
    with Process(command, tmp_path / "log", {"TMPDIR": str(scratch)}) as demo:
        demo.until(
            lambda: re.search(r"(?s)→ \d\d: .*tasks get slots as they come", demo.output)
        )  # The first burst is cleared.
        address = re.search(r"http://\S+", demo.output)[0]
        assert "Log in" in requests.get(address).text
        children = demo.children(recursive=True)
        demo.signal(signal.SIGINT)
        assert demo.popen.wait(60) == 0
    assert re.search(r"[1-9]\d* tasks started, .* late, on \d+ process-seconds", demo.output)
    assert not [c for c in psutil.wait_procs(children, 10)[1] if c.status() != psutil.STATUS_ZOMBIE]
    assert not list(scratch.iterdir())
