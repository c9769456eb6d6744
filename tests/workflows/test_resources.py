from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mrseg.options import Options
from mrseg.workflows.study import resources
from mrseg.workflows.study.job import Job
from mrseg.workflows.study.pool import Budget

VERSION_1 = {
    "proc/self/cgroup": "4:memory:/job/step\n1:cpu,cpuacct:/job\n0::/\n",
    "sys/fs/cgroup/memory/job/memory.limit_in_bytes": "5000\n",
    "sys/fs/cgroup/memory/job/step/memory.limit_in_bytes": "9223372036854771712\n",
    "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1\n",
    "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
    "sys/fs/cgroup/cpu/job/cpu.cfs_quota_us": "250000\n",
    "sys/fs/cgroup/cpu/job/cpu.cfs_period_us": "100000\n",
}
VERSION_2 = {
    "proc/self/cgroup": "0::/job\n",
    "sys/fs/cgroup/memory.max": "5000\n",
    "sys/fs/cgroup/cpu.max": "max 100000\n",
    "sys/fs/cgroup/job/memory.max": "max\n",
    "sys/fs/cgroup/job/cpu.max": "250000 100000\n",
}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
@pytest.mark.parametrize(("affinity", "cores"), [(64, 3), (2, 2)])
def test_a_containers_limits_hold(plant, monkeypatch, files, affinity, cores):
    root = plant(*files)
    for name, text in files.items():
        (root / name).write_text(text)
    monkeypatch.setattr(resources, "available_cores", lambda: affinity)
    assert (resources.usable_cores(root), resources.usable_memory(root)) == (cores, 5000)


def test_a_slurm_allocation_holds(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "3")
    assert resources.usable_memory(tmp_path) == 3 * 2**20


def start(cores, room_for, waiting, threads=None):
    """The threads of each job that starts at once."""
    job = Job("sub-1", (), Options(threads=threads), Path(), Path())
    budget, running = Budget(cores, room_for * job.memory), []
    while waiting > len(running) and (
        granted := budget.threads_for(job, waiting - len(running), running)
    ):
        running.append(job.with_threads(granted))
    return [job.options.threads for job in running]


def test_cores_go_to_scans_first_and_then_to_threads():
    assert start(cores=4, room_for=100, waiting=500) == [1, 1, 1, 1]
    assert start(cores=4, room_for=100, waiting=1) == [4]
    assert start(cores=8, room_for=2.5, waiting=500) == [4, 4]
    assert start(cores=5, room_for=100, waiting=500, threads=2) == [2, 2]


@given(st.integers(1, 16), st.floats(0, 20), st.integers(1, 20), st.none() | st.integers(1, 20))
def test_one_job_always_starts_and_no_more_than_fit(cores, room_for, waiting, threads):
    granted = start(cores, room_for, waiting, threads)
    assert 1 <= len(granted) <= max(room_for, 1)
    assert sum(granted) <= cores
