"""Set-up, demo and checking tools. Run each from the repository root with `python -m`."""
