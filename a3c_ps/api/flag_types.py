"""The flags of `Settings`, for editors and type checkers. scripts/generate.py writes this file."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

Text = str | os.PathLike[str] | Sequence[Any] | Mapping[Any, Any] | None


class Flags(TypedDict, total=False):
    """The flags of all built-in agents. A whole number may be written as a float, such as 1e6."""

    act_on_target: bool | None
    action_mask: Text
    actions: Text
    actor_every: float | None
    adam_beta1: float | None
    adam_beta2: float | None
    adapt_rollouts: bool | None
    adapter_width: float | None
    advantage_learning: float | None
    anchor_actions: bool | None
    anneal_lr: bool | None
    atoms: float | None
    average_decay: float | None
    batch_size: float | None
    bound_margin: float | None
    brush: Text
    buffer_batch_num: float | None
    buffer_size: float | None
    channels: float | None
    checkpoint_every: float | None
    choice_entropy: float | None
    clip_average_norm: float | None
    clip_coef: float | None
    clip_elements: float | None
    clip_norm: float | None
    clip_policy: bool | None
    clip_range: float | None
    clip_rewards: bool | None
    clip_schedule: Text
    clip_value: bool | None
    clip_vloss: bool | None
    cloning_cost: float | None
    cluster_key: Text
    colour: bool | None
    colours: Text
    columns: Text
    conditional: bool | None
    conv_padding: Text
    copy_heads: bool | None
    count_bonus: float | None
    count_levels: float | None
    count_offset: float | None
    count_schedule: Text
    count_size: float | None
    count_sync_steps: float | None
    crop: Text
    curve: bool | None
    cut_rollouts: bool | None
    dataset: Text
    demonstration_share: float | None
    demonstrations: Text
    dense_activation: Text
    dense_sizes: Text
    digits: Text
    disc_batch_size: float | None
    disc_beta1: float | None
    disc_beta2: float | None
    disc_dim: float | None
    disc_layer_norm: bool | None
    disc_layers: float | None
    disc_learning_rate: float | None
    disc_replay_ratio: float | None
    discount: float | None
    double_q: bool | None
    dueling: bool | None
    durable_replay: bool | None
    embed_actions: bool | None
    ent_coef: float | None
    entropy_cost: float | None
    entropy_epsilon: float | None
    entropy_schedule: Text
    env_attributes: Text
    env_id: Text
    env_kwargs: Text
    env_processes: float | None
    envs_per_worker: float | None
    episode_length: float | None
    episodic_bonus: bool | None
    epochs: float | None
    epsilon: float | None
    epsilon_schedule: Text
    eval_episodes: float | None
    eval_epsilon: float | None
    eval_every: float | None
    eval_every_steps: float | None
    eval_greedy: bool | None
    eval_max_steps: float | None
    eval_process: bool | None
    eval_steps: float | None
    eval_stuck_steps: float | None
    eval_threshold: float | None
    exploration_initial_eps: float | None
    exploration_offset_std: float | None
    exploration_offset_steps: float | None
    extra_loss: Text | Callable[..., Any]
    fire_reset: bool | None
    frame_differences: bool | None
    frame_skip: Text | int
    frame_stack: float | None
    full_action_space: bool | None
    full_rate_workers: float | None
    gae_lambda: float | None
    gamma: float | None
    gan_reward: Text
    global_state: bool | None
    gpu_memory_fraction: float | None
    gpus: Text
    half_wire: bool | None
    head_size: float | None
    height: float | None
    held_out: float | None
    held_states: float | None
    hindsight: Text
    hindsight_share: float | None
    histograms: bool | None
    huber_threshold: float | None
    init_from: Text
    initial_std: float | None
    initial_temperature: float | None
    initializer: Text
    input_clip: float | None
    input_norm: Text
    input_norm_steps: float | None
    input_scale: float | None
    invert: bool | None
    jump: bool | None
    keep_checkpoint_hours: float | None
    keep_checkpoints: float | None
    keep_videos: float | None
    last_eval_seconds: float | None
    lateral_scale: float | None
    laterals: Text
    layer_norm: bool | None
    learning_rate: float | None
    learning_rate_schedule: Text
    learning_starts: float | None
    life_loss: bool | None
    location_size: float | None
    log_info: Text
    loss: Text
    loss_reduction: Text
    lr: float | None
    lstm: bool | None
    lstm_size: float | None
    magnet_cost: float | None
    mask_unused: bool | None
    max_crashes: float | None
    max_episode_steps: float | None
    max_grad_norm: float | None
    max_images: float | None
    max_pool: bool | None
    max_seconds: float | None
    max_steps: float | None
    max_update_epochs: float | None
    member_patience: float | None
    min_envs_per_worker: float | None
    min_gae_lambda: float | None
    min_t_max: float | None
    mnist_url: Text
    mode: Text
    n_epochs: float | None
    n_eval_episodes: float | None
    n_steps: float | None
    n_steps_schedule: Text
    n_timesteps: float | None
    neighbour_choice: Text
    neighbour_range: float | None
    neighbours: float | None
    network: Text
    noop_max: float | None
    norm_adv: bool | None
    norm_obs: bool | None
    norm_reward: bool | None
    normalize_advantage: bool | None
    normalize_laterals: bool | None
    normalize_rewards: bool | None
    num_steps: float | None
    observation_keys: Text
    observation_kind: Text
    one_bound: bool | None
    opponents: Text
    optimizer: Text
    optimizer_epsilon: float | None
    percentile: float | None
    percentile_rounding: Text
    pin_workers: bool | None
    policies: Text
    policy_batch_size: float | None
    pool_size: float | None
    preset: Text
    pressures: Text
    priority_exponent: float | None
    probability_epsilon: float | None
    ps: float | None
    pseudo_counts: bool | None
    queue_batches: float | None
    queue_size: float | None
    random_columns: bool | None
    random_first_action: bool | None
    random_play_seconds: float | None
    recency: float | None
    recycle_ps_after: float | None
    replay_ratio: float | None
    replay_size: float | None
    resize: Text
    reuse_activations: bool | None
    reward_scale: float | None
    reward_timing: Text
    rewind_schedules: bool | None
    rms_prop_eps: float | None
    rmsprop_decay: float | None
    rmsprop_momentum: float | None
    rollouts_per_update: float | None
    running_inputs: bool | None
    sampling: Text
    scale: float | None
    screen_size: float | None
    seed: float | None
    segments: float | None
    separate_optimizers: bool | None
    share_episodes: bool | None
    share_steps: float | None
    shared_torso: bool | None
    sizes: Text
    slow_pixel_gain: float | None
    slow_step_seconds: float | None
    soap_decay: float | None
    soap_max_side: float | None
    soap_momentum: float | None
    soap_refresh: float | None
    source_statistics: bool | None
    sparse_input_size: float | None
    stack_padding: Text
    stall_timeout: float | None
    stamp_radius: float | None
    standardize_advantages: bool | None
    start_e: float | None
    steps_per_epoch: float | None
    steps_per_update: float | None
    steps_without_reward: float | None
    sticky_actions: float | None
    stroke_samples: float | None
    t_max: float | None
    target_entropy: float | None
    target_kl: float | None
    target_rate: float | None
    target_score: float | None
    target_update: float | None
    target_weight: float | None
    tightening: bool | None
    total_timesteps: float | None
    tracker: Text
    train_freq: float | None
    train_frequency: float | None
    trust_delta: float | None
    trust_region: bool | None
    unlimited_steps: float | None
    update_epochs: float | None
    updates_per_push: float | None
    use_rms_prop: bool | None
    value_cost: float | None
    variant: Text
    variant_noise: float | None
    variant_zoom: float | None
    vector_env: bool | None
    vf_coef: float | None
    vtrace: bool | None
    vtrace_c: float | None
    vtrace_rho: float | None
    wait_timeout: float | None
    warm_up: float | None
    weigh_offsets: bool | None
    wgan_lambda: float | None
    width: float | None
    window_decay: float | None
    window_draws: float | None
    window_floor: float | None
    window_size: float | None
    worker_settings: Text
    worker_threads: float | None
    workers: float | None
    wrappers: Text | Callable[..., Any]
    z_dim: float | None
