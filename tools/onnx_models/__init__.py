"""The real ONNX models that the tests and `make cost` run."""
