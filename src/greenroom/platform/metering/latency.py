"""Durations as a histogram, which can be added up over days and servers, as percentiles cannot."""

import math
from collections.abc import Mapping

# Each bucket is this much wider than the one before, so a percentile is off by at most 5%.
# Stored histograms depend on it.
_GROWTH = 1.1


def bucket_of(duration_ms: float) -> int:
    return round(math.log(max(duration_ms, 1), _GROWTH))


def percentile(counts: Mapping[int, int], share: float) -> int | None:
    """Returns the milliseconds within which this share of the runs ended, or None with no runs."""
    left = round(share * sum(counts.values()), 6)
    for bucket in sorted(counts):
        left -= counts[bucket]
        if counts[bucket] and left <= 0:
            return round(_GROWTH**bucket)
    return None
