"""The steps of `load_project`: finding, reading and merging files, under the rules of trust."""
