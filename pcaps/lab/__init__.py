"""A closed lab that records real Tor transports and real benign programs. See docs/lab.md."""
