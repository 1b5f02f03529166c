"""The private Tor network, its clients and the transports in front of it."""
