"""Getting a real model, and writing GGUF files."""
