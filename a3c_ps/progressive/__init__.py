"""Progressive networks and fine-tuning: columns, their sources and their settings."""
