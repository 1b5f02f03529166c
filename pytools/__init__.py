"""Zeek log analysis for obfuscated transports, and Censored Planet dump analysis."""
