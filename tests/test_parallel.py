import os
import signal
from threading import Barrier, Event, main_thread

import pytest

from emfit import cgroups, parallel


@pytest.mark.parametrize(
    ("memberships", "files", "slurm", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, {}, 64),
        ("0::/", {"cpu.max": "250000 100000"}, {}, 3),
        ("0::/job/step", {"job/cpu.max": "50000 100000", "job/step/cpu.max": "max 100000"}, {}, 1),
        ("3:cpu,cpuacct:/docker/a", {"cpu.cfs_quota_us": "400000", "cpu.cfs_period_us": "100000"}, {}, 4),
        ("3:cpu:/", {"cpu.cfs_quota_us": "-1", "cpu.cfs_period_us": "100000"}, {}, 64),
        ("", {}, {"SLURM_CPUS_PER_TASK": "6", "SLURM_CPUS_ON_NODE": "12"}, 6),
        ("", {}, {"SLURM_CPUS_ON_NODE": "12"}, 12),
    ],
)
def test_a_quota_limits_the_cores(tmp_path, monkeypatch, memberships, files, slurm, cores):
    mount = f"2 1 0:2 / {tmp_path} rw - {'cgroup cgroup rw,cpu' if 'cpu' in memberships else 'cgroup2 cgroup2 rw'}"
    for name, content in (files | {"cgroup": memberships, "mountinfo": mount}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(os, "environ", slurm)
    assert parallel.available_cores() == cores


@pytest.mark.skipif(os.name != "posix", reason="signals a thread")
def test_an_interrupt_stops_jobs_in_mid_course():
    begun, finished = Barrier(2), []

    def job(number):
        begun.wait()
        if number:
            signal.pthread_kill(main_thread().ident, signal.SIGINT)
        for _ in range(3000):
            Event().wait(0.01)
        finished.append(number)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), parallel.threads(2):
            list(parallel.ordered_map(job, range(2)))
    finally:
        signal.signal(signal.SIGINT, before)
    assert finished == []
