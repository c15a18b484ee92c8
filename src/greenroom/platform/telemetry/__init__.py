"""What a process tells its operator: logs, traces and metrics."""
