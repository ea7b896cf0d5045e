"""PyTorch models at their real sizes, for `make cost`. These run inside PyTorch's own Python."""
