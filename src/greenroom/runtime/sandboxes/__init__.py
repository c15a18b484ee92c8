"""The sandbox of a served run: its repository, its set-up and its network."""
