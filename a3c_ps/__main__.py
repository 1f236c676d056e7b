"""`python -m a3c_ps` is the `a3c-ps` command."""

from a3c_ps.cli.main import main

main()
