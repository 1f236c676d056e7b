"""How flags, a stored run and a preset become settings."""

import pytest

from a3c_ps.config.resolve import default_logdir, resolve
from a3c_ps.errors import UsageError


def test_a_flag_beats_the_stored_run_which_beats_the_preset():
    stored, _ = resolve({"env": "CartPole-v1", "preset": "reference", "t_max": 9, "clip_norm": 1})
    resumed, _ = resolve({"env": "cartpole-v1", "clip_norm": 2}, stored)
    assert (resumed.optimizer, resumed.t_max, resumed.clip_norm) == ("rmsprop", 9, 2)
    for name, value in {"env": "pong", "network": "linear", "seed": 1, "lstm": True}.items():
        with pytest.raises(UsageError, match=f"--{name}={value} clashes"):
            resolve({name: value}, stored)


def test_the_default_folder():
    assert default_logdir({}) == "runs/a3c-PongNoFrameskip-v4-s0"
    assert default_logdir({"env": "ale/pong-v5", "seed": 3}) == "runs/a3c-ALE_Pong-v5-s3"
