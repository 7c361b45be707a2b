"""Runs the demo for a quarter of an hour, then photographs the admin: `FOLDER [SECONDS]`."""

import re
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from .browser import logged_in
from .servers import Process
from .site import ROOT

LOOKS = {
    "light": {"viewport": {"width": 1280, "height": 900}},
    "dark": {"viewport": {"width": 1280, "height": 900}, "color_scheme": "dark"},
    "phone": {"viewport": {"width": 390, "height": 1600}},
}


def main(folder, seconds=905):
    command = [sys.executable, ROOT / "example_project/demo.py", "--seconds", 86400]
    with TemporaryDirectory() as data, Process(command, f"{data}/log", {"TMPDIR": data}) as demo:
        demo.until(lambda: "Ctrl-C" in demo.output)
        account = re.search(r"http://(\S+)/ +user: (\S+) +password: (\S+)", demo.output).groups()
        time.sleep(int(seconds))
        for look, options in LOOKS.items():
            with logged_in(*account, **options) as page:
                for name, path in {
                    "pool": "pool/1/change/?range=15m",
                    "overview": "pool/",
                    "history": "decision/",
                    "tasks": "task/",
                    "report": "latetasks/",
                    "incidents": "incident/",
                    "decision": "decision/3/change/",
                }.items():
                    page.goto(f"http://{account[0]}/admin/celery_qrot/{path}")
                    page.screenshot(path=Path(folder, f"{name}-{look}.png"))


if __name__ == "__main__":
    main(*sys.argv[1:])
