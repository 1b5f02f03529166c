"""The state file, in which evidence adds up across runs."""
