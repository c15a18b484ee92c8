"""Keeps personal data from remote agents: finds it, masks it, and puts it back."""
