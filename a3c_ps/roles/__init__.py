"""What the chief, a worker and a ps do."""
