"""The default memory budget keeps within the limits of this process's control groups."""

import pytest

from emfit import cgroups
from emfit.data import memory_budget

MB = 10**6
V1, V2 = "cgroup cgroup rw,memory", "cgroup2 cgroup2 rw"
UNLIMITED = 2**63 - 4096


@pytest.mark.parametrize(
    ("membership", "root", "kind", "limits"),
    [
        ("0::/", "/", V2, {"memory.max": 100 * MB}),
        ("0::/slurm/job/step", "/", V2, {"slurm/job/step/memory.max": "max", "slurm/job/memory.max": 100 * MB}),
        ("0::/user", "/", V2, {"user/memory.high": 100 * MB, "other/memory.max": 60 * MB}),
        ("4:memory:/docker/abc", "/docker/abc", V1, {"memory.limit_in_bytes": 100 * MB}),
        (
            "5:cpu,cpuacct:/other\n4:memory:/job/step\n0::/",
            "/",
            V1,
            {"job/step/memory.limit_in_bytes": UNLIMITED, "job/memory.limit_in_bytes": 100 * MB},
        ),
    ],
    ids=["container v2", "Slurm v2", "systemd", "container v1", "Slurm v1"],
)
def test_the_budget_is_half_of_what_the_tightest_limit_leaves(tmp_path, monkeypatch, membership, root, kind, limits):
    mount = tmp_path / "mount"
    (tmp_path / "cgroup").write_text(membership)
    (tmp_path / "mountinfo").write_text(f"1 0 0:1 / / rw - ext4 /dev/a rw\n2 1 0:2 {root} {mount} rw shared:9 - {kind}")
    for name, limit in limits.items():
        (mount / name).parent.mkdir(parents=True, exist_ok=True)
        (mount / name).write_text(f"{limit}\n")
        usage = f"anon {20 * MB}\nfile {70 * MB}\n" if kind == V2 else f"rss 0\ntotal_rss {20 * MB}\n"
        (mount / name).with_name("memory.stat").write_text(usage)
    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)
    assert memory_budget(None) == 40 * MB


def test_a_system_without_control_groups_has_no_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)
    assert list(cgroups.free_memory()) == []
