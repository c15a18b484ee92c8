"""Runs a bundle, for the server and for `greenroom test` alike."""
