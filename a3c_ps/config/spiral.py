"""SPIRAL's settings and presets."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from a3c_ps.config.aliases import SPIRAL
from a3c_ps.config.canvas import MNIST_URL, CanvasSettings
from a3c_ps.config.fields import Checked, setting
from a3c_ps.config.limits import MAX_SAMPLES, MAX_UNITS
from a3c_ps.config.measures import PaintingError
from a3c_ps.config.schedules import schedule_points
from a3c_ps.config.settings import OptimizerSettings, Preset, Settings
from a3c_ps.downloads import prefetch_mnist
from a3c_ps.errors import UsageError

_DEFAULT: dict[str, Any] = {
    "max_steps": 1_000_000,
    "learning_rate_schedule": "0:1,1:0.1",
    "adam_beta2": 0.99,
    "optimizer_epsilon": 1e-7,
    "clip_norm": 1.0,
    "eval_every": 60.0,
    "eval_episodes": 500,
}
# With no target, a policy outruns a critic that learns as slowly, and chases its blind spots.
_DEFAULT_UNCONDITIONAL: dict[str, Any] = {
    "disc_replay_ratio": 2.0,
    "disc_learning_rate": 1e-3,
    "learning_rate": 5e-4,
    "discount": 0.9,
}
_REFERENCE: dict[str, Any] = {
    "seed": 123,
    "workers": 4,
    "loss": "gan",
    "network": "resnet",
    "lstm_size": 256,
    "embed_actions": False,
    "mask_unused": False,
    "episode_length": 5,
    "screen_size": 64,
    "location_size": 32,
    "segments": 100,
    "max_images": 0,
    "reward_timing": "last",
    "gan_reward": "sigmoid",
    "reward_scale": 1.0,
    "envs_per_worker": 1,
    "queue_batches": 5,
    "discount": 0.99,
    "gae_lambda": 1.0,
    "vtrace": False,
    "standardize_advantages": False,
    "loss_reduction": "sum",
    "value_cost": 0.25,
    "entropy_cost": 0.01,
    "entropy_schedule": "constant",
    "choice_entropy": 1.0,
    "learning_rate": 1e-5,
    "optimizer_epsilon": 1e-8,
    "clip_norm": 40.0,
    "disc_dim": 64,
    "disc_layers": 0,
    "disc_layer_norm": True,
    "disc_learning_rate": 1e-4,
    "disc_replay_ratio": 0.0,
    "wgan_lambda": 20.0,
    "max_steps": 10**8 * 64 * 5,
    "checkpoint_every": 30.0,
    "eval_episodes": 64,
}
_RAW_REWARD_SCALE = 0.15  # A critic's scores span about 7 times what l2's do.


@dataclasses.dataclass(frozen=True, kw_only=True)
class CriticSettings(Checked):
    """The discriminator (`spiral`)."""

    gan_reward: str = setting(
        "raw", "The critic's score, or its sigmoid.", choices=("raw", "sigmoid")
    )
    disc_dim: int = setting(
        16,
        "Filters in its first layer; each next doubles.",
        minimum=1,
        maximum=MAX_UNITS,
        fixed=True,
    )
    disc_layers: int = setting(
        3, "Its convolutions; 0: log2 of the canvas's side.", minimum=0, maximum=9, fixed=True
    )
    disc_layer_norm: bool = setting(False, "Normalise its layers after the first.", fixed=True)
    disc_learning_rate: float = setting(3e-4, "Its step size.", minimum=0, live=True)
    disc_beta1: float = setting(0.5, "Its Adam's decay of the mean.", minimum=0, below=1)
    disc_beta2: float = setting(0.9, "Its Adam's decay of the mean square.", minimum=0, below=1)
    disc_batch_size: int = setting(
        64, "Paintings per update, and as many targets.", minimum=1, maximum=MAX_SAMPLES
    )
    buffer_batch_num: int = setting(
        20, "The replay of paintings, in batches.", minimum=1, maximum=MAX_SAMPLES
    )
    disc_replay_ratio: float = setting(
        0.25, "The most samples that it draws per new painting; 0: no limit.", minimum=0
    )
    wgan_lambda: float = setting(10.0, "The weight of the gradient penalty.", minimum=0)

    def critic_optimizer(self) -> OptimizerSettings:
        return OptimizerSettings(
            adam_beta1=self.disc_beta1, adam_beta2=self.disc_beta2, optimizer_epsilon=1e-8
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class SpiralSettings(CriticSettings, CanvasSettings, Settings):
    """SPIRAL."""

    implementation = "a3c_ps.agents.spiral.agent:Spiral"
    setup = "a3c_ps.agents.spiral.setup:CanvasSetup"
    aliases = SPIRAL
    measure = PaintingError()
    presets: ClassVar = {
        "default": Preset(env="simple_mnist", always=_DEFAULT),
        "reference": Preset(env="simple_mnist", always=_REFERENCE),
    }

    loss: str = setting(
        "l2",
        "What judges a painting: its distance from the target, or a critic. Unconditional: gan.",
        choices=("l2", "gan"),
        fixed=True,
    )
    network: str = setting(
        "small",
        "small points at places in its feature maps. resnet decodes them from its state.",
        choices=("small", "resnet"),
        fixed=True,
    )
    lstm_size: int = setting(128, "The LSTM's units.", minimum=1, maximum=MAX_UNITS, fixed=True)
    scale: float = setting(
        1.0, "resnet: residual blocks, in eights.", minimum=0, maximum=100, fixed=True
    )
    z_dim: int = setting(
        10,
        "Numbers of noise for an unconditional painting.",
        minimum=1,
        maximum=MAX_UNITS,
        fixed=True,
    )
    embed_actions: bool = setting(True, "Feed choices back as embeddings, not numbers.", fixed=True)
    mask_unused: bool = setting(True, "Learn nothing from the choices that a jump ignores.")
    envs_per_worker: int = setting(64, "Canvases that each actor paints.", minimum=1, maximum=4096)
    policy_batch_size: int = setting(64, "Episodes per update.", minimum=1, maximum=MAX_SAMPLES)
    queue_batches: int = setting(
        1, "Batches that a queue holds, but at least one per actor.", minimum=1, maximum=MAX_SAMPLES
    )
    discount: float = setting(0.7, "The discount per step, gamma.", minimum=0, maximum=1)
    gae_lambda: float = setting(0.7, "GAE's lambda; 1: whole returns.", minimum=0, maximum=1)
    vtrace: bool = setting(True, "Correct for the actors' older weights.")
    reward_scale: float = setting(1.0, "Multiplies the rewards learnt from.", above=0)
    standardize_advantages: bool = setting(True, "Give a batch's advantages mean 0 and spread 1.")
    loss_reduction: str = setting("mean", "How the steps' losses combine.", choices=("mean", "sum"))
    value_cost: float = setting(2.0, "The weight of the squared value error.", minimum=0)
    entropy_cost: float = setting(
        0.05,
        "The entropy bonus, before its schedule.",
        minimum=0,
        live=True,
        schedule="entropy_schedule",
    )
    entropy_schedule: str = setting(
        "0:1,1:0.2",
        "Factors over the run, as for the learning rate.",
        syntax=schedule_points,
        live=True,
    )
    choice_entropy: float = setting(
        5.0, "A factor on that bonus for the choices that are not places.", minimum=0
    )
    eval_greedy: bool | None = setting(
        None, "Evaluate the likeliest choices, not sampled ones. Unset: if conditional."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.network != "resnet":
            return
        if self.lstm_size % 16 or self.location_size not in (8, 16, 32) or self.screen_size < 22:
            raise UsageError(
                "--network=resnet needs a --location_size of 8, 16 or 32, a --screen_size of at "
                "least 22, and an --lstm_size that 16 divides."
            )

    @classmethod
    def fetch(cls, given: Mapping[str, Any]) -> None:
        on_digits = given.get("dataset", "mnist").lower() == "mnist"
        if on_digits and given.get("env", "mnist").lower().endswith("mnist"):
            prefetch_mnist(given.get("mnist_url", MNIST_URL))

    def derived(self, given: Mapping[str, Any], is_new: bool) -> Self:
        if not is_new:
            return self
        loss = given.get("loss", self.loss if self.conditional else "gan")
        implied: dict[str, Any] = {"loss": loss}
        if self.preset == "default" and not self.conditional:
            implied |= _DEFAULT_UNCONDITIONAL
        if loss == "gan" and self.gan_reward == "raw":
            implied["reward_scale"] = _RAW_REWARD_SCALE
        return dataclasses.replace(self, **{k: v for k, v in implied.items() if k not in given})

    def acting(self, greedy: bool) -> Self:
        return dataclasses.replace(self, eval_greedy=greedy)

    def essential_workers(self) -> tuple[str, ...]:
        return ("policy",) if self.loss == "l2" and self.conditional else ("policy", "critic")

    def min_workers(self) -> int:
        return len(self.essential_workers()) + 1
