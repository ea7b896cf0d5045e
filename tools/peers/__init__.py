"""Comparisons with other software, for a machine with a GPU."""
