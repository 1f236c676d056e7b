"""DQN's defaults for each kind of environment, and the reference program's settings."""

from typing import Any

from a3c_ps.config.defaults import Auto, Preset, Values, by_optimizer
from a3c_ps.interface.gym_settings import PUBLISHED
from a3c_ps.networks.config import COMPACT

STEPS_PER_UPDATE, REPLAY_SIZE = 32, 100_000
ATARI_REPLAY_FRAMES = 30_000  # Of all workers together.
_LEAST_FRAMES_PER_ENV = 100
_MOST_UPDATE_FACTOR = 4  # For an ensemble that shares episodes. Each update runs every member.
_ATARI_ANNEALING_STEPS = 150_000
_ATARI_N_STEPS = 10
_EPOCH_FLAGS = ("epochs", "steps_per_epoch")


def _epoch_steps(values: Values) -> int:
    return int(values["steps_per_epoch"] * values["workers"]) if values["epochs"] else 0


def _max_steps(without_epochs: int) -> Auto:
    return Auto(lambda v: v["epochs"] * _epoch_steps(v) or without_epochs, _EPOCH_FLAGS)


def _steps_per_update(values: Values) -> int:
    """A member that shares episodes learns from the others' steps too, as one network does."""
    shares = values["mode"] == "ensemble" and values["share_episodes"]
    return STEPS_PER_UPDATE // (min(values["workers"], _MOST_UPDATE_FACTOR) if shares else 1)


def _atari_replay_size(values: Values) -> int:
    """A short replay keeps n-step targets close to the policy.

    Tightening and sharing need room for whole episodes, as a worker's own settings may.
    """
    needs_room = any(values[name] for name in ("tightening", "share_episodes", "worker_settings"))
    if needs_room or values["mode"] != "shared":
        return REPLAY_SIZE
    least = max(2 * values["warm_up"], _LEAST_FRAMES_PER_ENV * values["envs_per_worker"])
    return int(min(max(ATARI_REPLAY_FRAMES // values["workers"], least), REPLAY_SIZE))


def _annealed(values: Values, share: float) -> str:
    """A long run anneals as early as a short one, so that it plays well as soon."""
    steps = values["max_steps"] or values["unlimited_steps"]
    return f"{share * _ATARI_ANNEALING_STEPS / max(steps, _ATARI_ANNEALING_STEPS):.3g}"


def _atari_n_steps_schedule(values: Values) -> str:
    is_tuned = values["n_steps"] == _ATARI_N_STEPS
    return f"0:1,{_annealed(values, 0.7)}:0.5" if is_tuned else "constant"


_EPOCHS = {"eval_every_steps": Auto(_epoch_steps, _EPOCH_FLAGS)}
_DEFAULT_PIXELS: dict[str, Any] = {
    "half_wire": True,
    "learning_rate": 5e-4,
    "learning_rate_schedule": "0:1,1:0.1",
    "epsilon_schedule": "0:1,0.05:0.01",
    "max_steps": _max_steps(1_000_000),
}
_DEFAULT_ATARI: dict[str, Any] = {
    "network": COMPACT,
    "layer_norm": True,
    "frame_differences": True,
    "dueling": True,
    "advantage_learning": 0.7,
    "priority_exponent": 0.9,
    "n_steps": _ATARI_N_STEPS,
    "n_steps_schedule": Auto(_atari_n_steps_schedule),
    "epsilon_schedule": Auto(lambda v: f"0:1,{_annealed(v, 0.13)}:0.01"),
    "optimizer": "soap",
    "optimizer_epsilon": 1e-8,
    "soap_momentum": 0.5,
    "soap_decay": 0.99,
    "learning_rate": by_optimizer(soap=1e-3, others=5e-4),
    "learning_rate_schedule": Auto(lambda v: f"0:1,{_annealed(v, 1)}:0.3"),
    "replay_size": Auto(_atari_replay_size),
    "envs_per_worker": 8,
    "t_max": 4,
    "warm_up": 2000,
    "target_update": 25,
}
_DEFAULT_VECTOR: dict[str, Any] = {
    "dense_sizes": "128,128",
    "dense_activation": "relu",
    "layer_norm": True,
    "discount": 0.995,
    "t_max": 4,
    "durable_replay": True,
    "warm_up": 2000,
    "target_update": 50,
    "member_patience": 20_000,
    "n_steps": 16,
    "learning_rate_schedule": "0:1,1:0.05",
    "max_steps": _max_steps(100_000),
}
_REFERENCE: dict[str, Any] = {
    **PUBLISHED,
    **_EPOCHS,
    "max_steps": _max_steps(2_000_000),
    "mode": "ensemble",
    "act_on_target": Auto(lambda values: values["mode"] == "ensemble"),
    "percentile": 75.0,
    "percentile_rounding": "nearest",
    "workers": 4,
    "seed": 123456,
    "epochs": 40,
    "eval_steps": 125_000,
    "last_eval_seconds": 0.0,
    "held_states": 3200,
    "envs_per_worker": 1,
    "t_max": 4,
    "steps_per_update": 4,
    "batch_size": 32,
    "replay_size": 1_000_000,
    "warm_up": 50_000,
    "target_update": 2500,
    "n_steps": 1,
    "share_episodes": True,
    "random_first_action": True,
    "epsilon_schedule": "0:1,0.1:0.1,0.5:0.1,0.5:0.01",
    "eval_epsilon": 0.01,
    "loss_reduction": "sum",
    "learning_rate": 2e-4,
    "learning_rate_schedule": "0.1:1,0.5:0.25",
    "adam_beta2": 0.99,
    "rmsprop_decay": 0.95,
    "optimizer_epsilon": Auto(
        lambda values: 0.01 if values["optimizer"] == "rmsprop" else 1e-4, ("optimizer",)
    ),
    "clip_norm": 0.0,
    "initializer": "he",
    "input_norm": "scale",
}
_TEST: dict[str, Any] = _REFERENCE | {
    "workers": 2,
    "epochs": 2,
    "steps_per_epoch": 10_000,
    "eval_steps": 2000,
    "network": "linear",
    "warm_up": 2000,
    "target_update": 100,
    "replay_size": 5000,
}
_REFERENCE_ATARI = {"fire_reset": False}

PRESETS = {
    "default": Preset(
        always=_EPOCHS | {"steps_per_update": Auto(_steps_per_update)},
        vector=_DEFAULT_VECTOR,
        pixels=_DEFAULT_PIXELS,
        atari=_DEFAULT_ATARI,
    ),
    "reference": Preset(
        env="breakout", always=_REFERENCE, pixels={"network": "nature"}, atari=_REFERENCE_ATARI
    ),
    "test": Preset(env="breakout", always=_TEST, atari=_REFERENCE_ATARI),
}
