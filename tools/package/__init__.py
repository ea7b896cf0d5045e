"""The tarball and the wheel. See docs/guide/install.md."""
