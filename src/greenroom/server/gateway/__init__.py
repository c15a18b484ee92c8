"""Where deployed agents are called. Each protocol is a translation of one run's events."""
