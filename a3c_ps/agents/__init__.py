"""The agents: loops that join environments, networks, losses and the store."""
