"""What runs inside a sandbox. These modules are sent in over the control channel.

They import only what is quick to import, which rules out `typing`, `re`, `signal` and `socket`.
"""
