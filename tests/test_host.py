"""This host's cores and GPUs."""

from a3c_ps.config.options import HostOptions
from a3c_ps.host import assign_cores, usable_cores


def test_the_worker_to_gpu_map():
    assert [HostOptions(gpus="0,0,10").gpu_of(worker) for worker in range(4)] == [0, 0, 10, 0]
    assert HostOptions().gpu_of(0) is None


def test_a_cpu_quota_limits_the_cores(tmp_path):
    unlimited = usable_cores(tmp_path)
    (tmp_path / "cpu.max").write_text("max 100000\n")
    assert usable_cores(tmp_path) == unlimited
    (tmp_path / "cpu.max").write_text("50000 100000\n")
    assert usable_cores(tmp_path) == 1


def test_cores_are_dealt_only_if_they_come_out_even(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {9, 2, 3, 8})
    assert assign_cores(4, 1) == [[2], [3], [8], [9]]
    assert assign_cores(2, 2) == [[2, 8], [3, 9]]
    for workers, threads in ((2, 1), (3, 1), (5, 1), (2, 4)):
        assert assign_cores(workers, threads) == [[]] * workers
