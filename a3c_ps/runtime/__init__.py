"""What runs an agent: the chief, the workers, and the processes that keep them alive."""
