"""A COCO object detector from the Hugging Face hub, with a disk cache of its outputs."""

import hashlib
import io
from functools import cached_property
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch

from runtime.errors import UserError
from runtime.utils.files import get_cache_directory, write_atomically

DEFAULT_DETECTOR = "facebook/detr-resnet-50"
INPUT_PIXEL_COUNT = 640 * 480
MAX_UPSCALE = 1.25
MIN_CACHED_SCORE = 0.3
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Detections(NamedTuple):
    """The objects in one image: ``(N, 4)`` x, y, w, h in pixels, and ``(N,)`` scores and class names."""

    boxes: np.ndarray
    scores: np.ndarray
    class_names: np.ndarray


class Detector:
    """A DETR checkpoint. Outputs are cached by image content, so an interrupted run resumes.

    Args:
        name: A repository on the Hugging Face hub, or a local directory.
    """

    def __init__(self, name: str = DEFAULT_DETECTOR) -> None:
        self.name = name

    def detect(self, image: np.ndarray) -> Detections:
        """Detect objects in a uint8 BGR or gray ``image``."""
        key = hashlib.sha256(repr((self.name, image.shape)).encode() + image.tobytes()).hexdigest()
        path = get_cache_directory() / "detections" / f"{key[:32]}.npz"
        if not path.is_file():
            data = io.BytesIO()
            np.savez(data, allow_pickle=False, **self._infer(image)._asdict())
            write_atomically(path, data.getvalue())
        with np.load(path) as archive:
            return Detections(**archive)

    @cached_property
    def _model(self) -> Any:
        from transformers import DetrForObjectDetection, logging

        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            model = DetrForObjectDetection.from_pretrained(self.name)
        except OSError as error:
            raise UserError(
                f"cannot load the detector {self.name}: connect to huggingface.co, or pass a local directory "
                "with DETECTOR="
            ) from error
        return model.to("cuda" if torch.cuda.is_available() else "cpu").eval()

    @torch.inference_mode()
    def _infer(self, image: np.ndarray) -> Detections:
        height, width = image.shape[:2]
        scale = min((INPUT_PIXEL_COUNT / (width * height)) ** 0.5, MAX_UPSCALE)
        image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        rgb = cv2.cvtColor(image, cv2.COLOR_GRAY2RGB if image.ndim == 2 else cv2.COLOR_BGR2RGB)
        pixels = (torch.from_numpy(rgb) / 255 - torch.tensor(IMAGENET_MEAN)) / torch.tensor(IMAGENET_STD)
        output = self._model(pixel_values=pixels.permute(2, 0, 1)[None].to(self._model.device))
        # The last class is "no object".
        scores, labels = output.logits[0].softmax(-1)[:, :-1].max(-1)
        keep = scores >= MIN_CACHED_SCORE
        boxes = output.pred_boxes[0][keep].cpu().numpy() * [width, height, width, height]
        boxes[:, :2] -= boxes[:, 2:] / 2
        class_names = [self._model.config.id2label[label] for label in labels[keep].tolist()]
        return Detections(boxes, scores[keep].cpu().numpy(), np.array(class_names, str))
