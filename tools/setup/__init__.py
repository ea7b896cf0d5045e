"""Installs the pinned tools under .env/, without root.

This package runs on the machine's own Python, which may be as old as 3.6, so it keeps to that
version's syntax and standard library.
"""
