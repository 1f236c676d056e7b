"""Pure functions of reinforcement learning: no settings, no input or output."""
