"""Has Ultralytics export YOLO11n for frames of 64 x 64: export_yolo.py yolo|yolo-nms PATH.

The weights are random, and scaled so that the picture decides the scores.
"""

import os
import shutil
import sys
import tempfile

import torch

SIDE = 64


def export(with_nms: bool) -> str:
    from ultralytics import YOLO, settings

    settings.update(sync=False)  # its telemetry
    torch.manual_seed(0)
    detector = YOLO("yolo11n.yaml")
    for layer in detector.model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
            # Small gains keep the layers nearly linear. Others would magnify every rounding.
            torch.nn.init.constant_(layer.weight, 0.3)
    for scores in detector.model.model[-1].cv3:
        torch.nn.init.normal_(scores[-1].weight, std=0.7)
        torch.nn.init.constant_(scores[-1].bias, -4)
    with torch.no_grad():
        detector.model.train()(torch.rand(16, 3, SIDE, SIDE))
    options = {"nms": True, "conf": 0.25, "max_det": 50} if with_nms else {}
    return str(detector.export(format="onnx", imgsz=SIDE, opset=17, simplify=False, **options))


def main() -> None:
    name, path = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.update(YOLO_CONFIG_DIR=folder, YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
        shutil.copyfile(export(name == "yolo-nms"), path)


if __name__ == "__main__":
    main()
