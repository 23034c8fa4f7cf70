"""The built-in decoders. Each uses only what a user's decoder can: see docs/decoders.md."""

from neatctl.stages.results.decoder import ResultDecoder
from neatctl.stages.results.decoders import (
    classify,
    detr,
    embed,
    keypoints,
    masks,
    mmdeploy,
    rtdetr,
    ssd,
    yolo,
    yolox,
)

BUILT_IN: tuple[type[ResultDecoder], ...] = (
    classify.Classifier,
    yolo.YoloV8,
    yolo.YoloV5,
    yolo.EndToEnd,
    yolox.YoloX,
    rtdetr.RtDetr,
    detr.Detr,
    detr.SigmoidDetr,
    ssd.Ssd,
    mmdeploy.MmDeploy,
    masks.YoloV8Masks,
    masks.YoloV5Masks,
    masks.EndToEndMasks,
    keypoints.YoloV8Keypoints,
    keypoints.EndToEndKeypoints,
    embed.Embedding,
)
