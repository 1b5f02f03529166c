"""Models that find the block pages that no signature knows."""
