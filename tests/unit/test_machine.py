"""Limits in cgroup files, here stand-ins for both versions."""

import pytest

from celery_qrot.worker import cgroups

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
