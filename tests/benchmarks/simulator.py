"""How long qrot_simulate takes on a million jobs."""

import random
from datetime import datetime, timedelta
from itertools import islice
from tempfile import TemporaryDirectory

from ..site import Site
from .stage import timed
from .workloads import around, stream

SPELLINGS = {
    "seconds": "{:.3f}".format,
    "ISO dates": lambda at: str(datetime(2025, 1, 20) + timedelta(seconds=at)),
    "US dates": lambda at: f"{datetime(2025, 1, 20) + timedelta(seconds=at):%m/%d/%Y %I:%M:%S %p}",
}


def main():
    jobs = list(islice(stream(random.Random(1), "", 12, around(3), end=10**6), 1_000_000))
    with TemporaryDirectory() as folder, Site(folder, "memory://") as site:
        for name, spell in SPELLINGS.items():
            rows = (
                f"{spell(job.enqueued_at)},task{index % 20},{job.duration:.3f}\n"
                for index, job in enumerate(jobs)
            )
            (site.folder / "trace.csv").write_text("enqueued_at,task,duration\n" + "".join(rows))
            seconds, _ = timed(lambda: site.manage("qrot_simulate", "trace.csv", check=True))
            print(f"A million jobs over a day, in {name}: {seconds:.0f} s")


if __name__ == "__main__":
    main()
