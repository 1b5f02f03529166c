"""Censored Planet dumps: lines -> probes -> signatures and outcomes -> measurements with verdicts."""
