"""`a3c-ps check_gpu`, as far as a host with no GPU can run it."""

from a3c_ps.cli import gpu


def test_the_check_prints_both_speeds(monkeypatch, capsys):
    """The CPU stands in for the GPU."""
    speeds = {"--gpus=1": 3000.0, "--gpus=": 1000.0}
    monkeypatch.setattr(gpu, "check_gpus", lambda options: gpu.try_convolution("/device:CPU:0"))
    monkeypatch.setattr(gpu, "training_speed", lambda arguments: speeds[arguments[-1]])
    assert gpu.run_check_gpu(["--gpu=1", "--agent=a3c"]) == 0
    assert "3,000 steps/s on GPU 1 and 1,000 on the CPU, which is 3.0" in capsys.readouterr().out
