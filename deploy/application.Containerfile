# Adds Oldflame to the image of a Python application that uses ONNX Runtime, and keeps its entry
# point. Run `make image-onnxruntime` first; see docs/guide/immich-frigate.md.
ARG APPLICATION
FROM ${APPLICATION}
COPY --from=localhost/oldflame-onnxruntime /opt/oldflame /opt/oldflame
ENV OLDFLAME_AS_CUDA=1 \
    OLDFLAME_TENANT=container \
    NVIDIA_DRIVER_CAPABILITIES=${NVIDIA_DRIVER_CAPABILITIES:-compute,utility} \
    PYTHONPATH=/opt/oldflame/lib/oldflame/python:/opt/oldflame/lib/oldflame/python/start-up${PYTHONPATH:+:$PYTHONPATH}
