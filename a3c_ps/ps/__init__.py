"""The store on the parameter servers. It knows nothing of reinforcement learning."""
