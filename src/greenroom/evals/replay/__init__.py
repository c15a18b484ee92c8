"""Records what trials exchange with models and tools, and runs them again from that."""
