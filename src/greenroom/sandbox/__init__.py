"""Where files and commands live."""
