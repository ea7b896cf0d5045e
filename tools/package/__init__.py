"""The tarball and the wheel. See docs/install.md."""
