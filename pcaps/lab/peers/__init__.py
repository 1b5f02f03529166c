"""Programs that the lab starts and commands: one JSON request a line in, one JSON answer out."""
