"""Test runs and jobs as durable work, which outlives the process that began it."""
