"""Flow scores to verdicts on servers: counting, decision rules and the state file."""
