"""Counts what the built kernels cost, and projects speeds from that."""
