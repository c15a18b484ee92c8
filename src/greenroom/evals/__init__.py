"""Test cases, the judge, code evaluations, statistics and reports. It needs no server."""
