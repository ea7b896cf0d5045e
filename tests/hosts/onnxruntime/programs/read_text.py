"""RapidOCR reads a word with its own three models: read_text.py cuda|cpu."""

import json
import sys

import cv2
import numpy as np
from rapidocr import RapidOCR

picture = np.full((64, 128, 3), 255, np.uint8)
cv2.putText(picture, "Flame", (14, 42), cv2.FONT_HERSHEY_SIMPLEX, 1, (0, 0, 0), 2)
settings = {
    "EngineConfig.onnxruntime.use_cuda": sys.argv[1] == "cuda",
    "EngineConfig.onnxruntime.intra_op_num_threads": 1,
    "Det.limit_side_len": 64,  # or it would enlarge the picture to 736 rows
    "Rec.rec_img_shape": [3, 48, 128],
}
found = RapidOCR(params=settings)(picture)
print(json.dumps({"texts": found.txts, "scores": found.scores, "boxes": found.boxes.tolist()}))
