"""The store that tasks share, on ps tasks or in one process. No reinforcement learning here."""
