"""The `input-gen` command: a thin file for each subcommand, with `define_flags` and `run`."""
