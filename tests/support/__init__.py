"""What the Python tests share: running programs, and models to run them on."""
