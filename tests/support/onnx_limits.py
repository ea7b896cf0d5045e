"""What each real ONNX model is held to."""

# The most launches, and the relative error. In the quantised model, a last bit can move a code.
LIMITS = {
    "minilm": (60, 1e-5),
    "minilm-int8": (130, 3e-2),
    "resnet-50": (70, 1e-5),
    "vit": (100, 2e-5),
    "gpt2": (140, 1e-5),
    "whisper-tiny": (130, 1e-4),
    "detr": (300, 1e-4),
    "unet-f16": (200, 5e-3),
}
