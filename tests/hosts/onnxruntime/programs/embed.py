"""fastembed embeds two sentences, where it chooses unless told: embed.py auto|cpu FOLDER."""

import json
import sys

from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType

NAME = "Xenova/all-MiniLM-L6-v2"

TextEmbedding.add_custom_model(
    NAME, PoolingType.MEAN, True, ModelSource(hf=NAME), dim=384, model_file="model.onnx"
)
where = {"cuda": False} if sys.argv[1] == "cpu" else {}
model = TextEmbedding(NAME, specific_model_path=sys.argv[2], threads=1, **where)
# It asks for memory to be given back after the first call.
calls = (["An old card.", "It still runs."], ["Once more."])
print(json.dumps([vector.tolist() for texts in calls for vector in model.embed(texts)]))
