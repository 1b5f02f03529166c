"""Each kind of flow model behind one interface, and the card that describes a trained one."""
