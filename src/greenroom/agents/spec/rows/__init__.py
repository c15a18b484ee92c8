"""Turns a dataset's file into frozen rows, and checks rows that arrive frozen."""
