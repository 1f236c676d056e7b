"""Fits a run's settings to its environment: finds what that implies, and checks the network."""

import dataclasses

from a3c_ps.config.defaults import EnvKind, Facts
from a3c_ps.envs.config import EnvSettings
from a3c_ps.envs.factory import forget_spaces
from a3c_ps.envs.protocol import (
    IMAGE_ONLY,
    has_continuous_actions,
    kind_of,
    protocol_defaults,
    try_env,
)
from a3c_ps.envs.spec import EnvSpec
from a3c_ps.errors import UsageError
from a3c_ps.networks.config import ARCHITECTURES, HEIGHT, WIDTH, ColumnSettings, NetworkSettings


def kind_for(settings: EnvSettings, network: str | None, takes_parts: bool) -> EnvKind:
    """Returns the environment's kind, as it is read for this network, or for the default one."""
    forget_spaces()
    return kind_of(_with_reading(settings, network, takes_parts))


def facts_of(
    settings: EnvSettings, networks: NetworkSettings, takes_parts: bool, so_far: Facts
) -> Facts:
    """Tries the environment, and adds what it implies for the settings that are still unset."""
    architecture = networks.architecture()
    if so_far.kind is EnvKind.VECTOR and architecture.layers:
        raise UsageError(
            f"--network={networks.network} needs images, and {settings.env} has none. "
            "Use --network=mlp."
        )
    read = _with_reading(settings, networks.network, takes_parts)
    masks = settings.action_mask if takes_parts else settings.action_mask or "none"
    tried = try_env(dataclasses.replace(read, action_mask=masks))
    height = architecture.frame_size
    found = protocol_defaults(tried, so_far.kind, height, architecture.frame_width or height)
    found |= {name: new for name, new in vars(tried).items() if new != getattr(settings, name)}
    is_continuous = has_continuous_actions(tried)
    return dataclasses.replace(so_far, found=found, has_continuous_actions=is_continuous)


def check_network(
    networks: NetworkSettings, settings: EnvSettings, spec: EnvSpec, takes_parts: bool
) -> None:
    if networks.has_custom_torso:  # This imports TensorFlow, but runs nothing in it.
        from a3c_ps.networks.layers import builder_of

        builder_of(networks.network)
    if (spec.parts and not takes_parts) or (spec.needs_encoder and networks.has_custom_torso):
        raise UsageError(
            f"Your own network or agent takes one plain array, not {spec.reading}. "
            "Leave --observation_kind and --action_mask out."
        )
    architecture = networks.architecture()
    if architecture.has_glimpse and not isinstance(networks, ColumnSettings):
        raise UsageError(f"--network={networks.network} is for a3c and ppo. Use --network=compact.")
    sides = map(
        architecture.output_side, (settings.width or 0, settings.height or 0), (WIDTH, HEIGHT)
    )
    if spec.facts.is_image and min(sides) < 1:
        least = next(side for side in range(1, 1025) if architecture.output_side(side) >= 1)
        raise UsageError(
            f"--width={settings.width} and --height={settings.height} must each be at least "
            f"{least} for --network={networks.network}."
        )


def _with_reading(settings: EnvSettings, network: str | None, takes_parts: bool) -> EnvSettings:
    """Gives --observation_kind its value."""
    if settings.observation_kind:
        return settings
    plain = dataclasses.replace(settings, observation_kind="flat")
    if not takes_parts or (network and network not in ARCHITECTURES):  # Theirs takes one array.
        return plain
    guessed = dataclasses.replace(settings, observation_kind="auto")
    # A small array is taken for a grid or a table, unless other flags speak of an image.
    has_layers = network and ARCHITECTURES[network].layers
    if has_layers or any(getattr(settings, name) for name in IMAGE_ONLY):
        is_small = kind_of(guessed) is EnvKind.VECTOR and kind_of(plain) is not EnvKind.VECTOR
        return plain if is_small else guessed
    return guessed
