"""The one clock of the UI, so that a test or a screenshot can hold it still."""

from time import monotonic as now

__all__ = ["now"]
