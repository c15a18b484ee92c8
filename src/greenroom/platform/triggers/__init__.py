"""Triggers at work: the webhooks and schedules that start jobs, and the record of both."""
