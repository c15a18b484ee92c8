"""Code evaluations: an agent works on a small project, and a check decides."""
