"""The `a3c-ps` command line. `main.COMMANDS` says which module has each command."""
