"""What puts a run on a cluster that someone else manages."""
