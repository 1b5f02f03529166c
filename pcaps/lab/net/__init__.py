"""The closed network: hosts, the links between them and their settings."""
