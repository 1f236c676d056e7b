"""The flag names of the programs that the agents follow: a table for each, since some clash."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from a3c_ps.config.fields import TRUTH
from a3c_ps.errors import UsageError


class Alias(NamedTuple):
    flag: str
    # For the values that are spelt otherwise here: other flags and their values.
    values: Mapping[str, Mapping[str, str]] = {}
    is_switch: bool = False


class Gone(NamedTuple):
    """A flag that has no meaning here."""

    advice: str
    harmless: tuple[str, ...] = ()  # Values that only ask for what happens anyway.


Table = Mapping[str, Alias | Gone]
NONE: Table = {}


def _switch(flag: str, true: Mapping[str, str], false: Mapping[str, str]) -> Alias:
    return Alias(flag, {"true": true, "false": false}, is_switch=True)


def _renamed(**flags: str) -> Table:
    return {old: Alias(new) for old, new in flags.items()}


def _switches(**flags: str) -> Table:
    return {old: Alias(new, is_switch=True) for old, new in flags.items()}


def _gone(advice: str, *names: str) -> Table:
    return dict.fromkeys(names, Gone(advice))


_SUMMARIES = "metrics are written every 3 s; see --eval_every for evaluations"
_GPUS = "list a GPU for each worker in --gpus"
_COMMON = _renamed(threads="worker_threads")
_PROGRESSIVE: Table = {
    **_renamed(game="env", old_train_dir="columns", train_dir="logdir", gpu="gpus", jobs="workers"),
    **_renamed(t_train="max_steps", frame_seq="frame_stack", learn_rate="learning_rate"),
    **_renamed(eps="probability_epsilon", scalar="lateral_scale", entropy_beta="entropy_cost"),
    **_renamed(gamma="discount"),
    **_switches(use_lstm="lstm"),
    "opt": Alias("optimizer", {"rms": {"optimizer": "rmsprop"}}),
    "train_step": Gone("the same --logdir resumes a run with its step count", ("0",)),
}
A3C: Table = {
    **_COMMON,
    **_renamed(model_dir="logdir", max_global_steps="max_steps", parallelism="workers"),
    **_PROGRESSIVE,
}
PPO: Table = {
    **_COMMON,
    **_PROGRESSIVE,
    "task": Gone("use `a3c-ps play`, `a3c-ps eval`, or `a3c-ps eval --record=DIR`", ("train",)),
    "load": Gone("--logdir resumes a run, and --init_from starts from another's weights"),
    "episode": Gone("use --eval_episodes, or `a3c-ps eval --episodes`"),
    "output": Gone("use `a3c-ps eval --record=DIR`"),
}
DQN: Table = {
    **_renamed(rom="env", logs_path="logdir", threads="workers", phi_length="frame_stack"),
    **_renamed(repeat_action_probability="sticky_actions", max_start_no_op="noop_max"),
    **_renamed(input_width="width", input_height="height", lr="learning_rate", ep_st="epsilon"),
    **_renamed(memory="replay_size", batch="batch_size", loss_func="loss", freeze="target_update"),
    **_renamed(train_fr="steps_per_update", train_st="warm_up", nob="neighbours"),
    **_renamed(pw="target_weight", threads_specific_config="worker_settings"),
    **_switches(lol_end="life_loss", clip_reward="clip_rewards", ot="tightening"),
    "test_length": Alias("eval_steps", {"0": {"eval_every": "0"}}),
    "buffer_length": Alias("max_pool", {"1": {"max_pool": "false"}, "2": {"max_pool": "true"}}),
    "close2": _switch(
        "neighbour_choice", {"neighbour_choice": "nearest"}, {"neighbour_choice": "sampled"}
    ),
    "test": _switch("preset", {"preset": "test"}, {}),
    **_gone(
        "use --learning_rate_schedule, such as 0.1:1,0.5:0.25", "lr_min", "lr_decay_a", "lr_decay_b"
    ),
    **_gone(
        "use --epsilon_schedule, such as 0:1,0.1:0.1,0.5:0.1,0.5:0.01",
        *("ep_min", "ep_decay", "ep_decay_b"),
    ),
    **_gone(
        "batches are drawn as needed; see --batch_size", "feeding_threads", "feeding_queue_size"
    ),
    "diff_seed": Gone("each worker has its own stream; --worker_settings sets seeds", ("true",)),
    "summary_fr": Gone(_SUMMARIES),
    "ckpt": Gone("runs always save; see --checkpoint_every", ("true",)),
    "roms_path": Gone("the games come with ale-py, and --env takes the path of a .bin file"),
    "num_actions": Gone("the game decides; --actions picks some of them"),
    "use_gpu": Gone(_GPUS, ("false",)),
    "gpu_config": Gone(_GPUS),
}
SPIRAL: Table = {
    **_COMMON,
    **_renamed(task="task_index", num_workers="workers", policy_lr="learning_rate"),
    **_renamed(disc_lr="disc_learning_rate", entropy_coeff="entropy_cost", grad_clip="clip_norm"),
    **_renamed(color_channel="channels", mnist_nums="digits", brush_path="brush"),
    **_renamed(load_path="logdir", log_dir="logdir"),
    **_switches(disc_batch_norm="disc_layer_norm"),
    **_gone(_SUMMARIES, "policy_log_step", "disc_log_step"),
    **_gone("all that a task prints is in logs/ in --logdir", "log_level", "debug"),
    "data_dir": Gone("name the data in --dataset; downloads go to $XDG_CACHE_HOME"),
    "dynamic_channel": Gone("TensorFlow picks the layout; see --gpus", ("false",)),
    "train": Gone("use `a3c-ps eval` or `a3c-ps paint`", ("true",)),
    "replay_size": Gone("the critic's replay is --buffer_batch_num"),
    "clip_disc_weights": Gone("the critic is held by --wgan_lambda", ("false",)),
    "start_port": Gone("`a3c-ps launch` finds ports, and a task takes --ps_hosts"),
    "num_gpu": Gone(_GPUS, ("0",)),
    "tag": Gone("name the run in --logdir"),
    "tb_port": Gone("run `tensorboard --port` yourself"),
    "dry_run": Gone("`a3c-ps k8s` prints a cluster's commands without running them", ("false",)),
}


def translate(
    name: str, value: str, table: Table, is_flag: Callable[[str], bool]
) -> Mapping[str, str]:
    """What `--name=value` from the table stands for."""
    entry, word = table[name], value.strip().lower()
    if word in TRUTH and (isinstance(entry, Gone) or entry.is_switch):
        words = (word, str(TRUTH[word]).lower())
    else:
        words = (word, word)
    if isinstance(entry, Gone):
        if set(words) & set(entry.harmless):
            return {}
        raise UsageError(f"--{name} has no meaning here: {entry.advice}.")
    if not is_flag(entry.flag):
        raise UsageError(f"--{name} stands for --{entry.flag}, which this command does not take.")
    return entry.values.get(words[1], {entry.flag: value})
