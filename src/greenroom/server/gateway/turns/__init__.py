"""What the protocols share by which a client calls an agent as it would call a model."""
