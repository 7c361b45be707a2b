"""Limits in cgroup files, here stand-ins for both versions."""

from types import SimpleNamespace

import pytest

from celery_qrot.worker import cgroups, machine

GB = 2**30
VERSIONS = {
    "v2": (
        "0::/pod/worker",
        {
            "pod/cpu.max": "50000 100000",
            "pod/worker/cpu.max": "max 100000",
            "pod/worker/memory.max": "max",
            "pod/memory.max": GB,
            "pod/memory.current": GB * 3 // 4,
            "pod/memory.stat": f"anon 1\ninactive_file {GB // 4}",
        },
    ),
    "v1, where a container's group is the root": (
        "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc",
        {
            "cpu/cpu.cfs_quota_us": 50000,
            "cpu/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": GB,
            "memory/memory.usage_in_bytes": GB * 3 // 4,
            "memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {GB // 4}",
        },
    ),
}


@pytest.mark.parametrize("version", VERSIONS)
def test_the_tightest_limit_counts_and_page_cache_is_free(tmp_path, monkeypatch, version):
    membership, files = VERSIONS[version]
    for name, content in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "membership")
    assert (cgroups.cores(), cgroups.memory()) == (0.5, (GB // 2, GB))


def test_a_moments_lull_does_not_take_back_what_the_cores_were_seen_to_bear(monkeypatch):
    monkeypatch.setattr(machine, "_times", lambda pids: dict.fromkeys(pids, (0, 0)))
    cores = machine.Cores()
    untried, pids = cores.slots, range(cores.slots + 70)
    for now, busy in (
        (10, pids),
        (10.3, pids),
        (10.6, pids[:1]),
        (10.9, pids[:3]),
        (11.2, pids[:3]),
    ):
        cores.sample(now, busy, len(busy))
        assert now == 10 or cores.slots >= len(pids)
    cores.sample(20, (), 0)
    assert cores.slots == untried


def test_children_that_are_still_growing_do_not_make_room_for_more(monkeypatch):
    sizes = {1: GB // 5}
    monkeypatch.setattr(cgroups, "memory", lambda: (GB - sum(sizes.values()), GB))
    monkeypatch.setattr(
        machine.psutil,
        "Process",
        lambda pid: SimpleNamespace(memory_full_info=lambda: SimpleNamespace(uss=sizes[pid])),
    )
    memory, slots = machine.Memory(), []
    for now in range(30):
        memory.sample(now, list(sizes), list(sizes), tried=True)
        slots.append(memory.slots)
        sizes |= dict.fromkeys((2, 3, 4), GB // 50)
    assert slots[:8] == [4] * 8
    assert slots[-1] > 4  # They have stayed small.
