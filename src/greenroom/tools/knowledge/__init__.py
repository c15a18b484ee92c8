"""Search over an agent's documents. Start at `tools.py`."""
