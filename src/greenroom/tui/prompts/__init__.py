"""What the person is asked. Each is a `Prompt`, and one dialog shows them all."""
