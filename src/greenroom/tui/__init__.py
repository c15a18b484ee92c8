"""The terminal UI: a translation of a session's events, on Textual."""
