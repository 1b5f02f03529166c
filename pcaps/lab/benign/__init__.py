"""Benign programs, one family a module."""
