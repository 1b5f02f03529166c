"""How soon an adversary finds a transport's bridges, what gives them away, and what would help."""
