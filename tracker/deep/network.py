"""Inference with the prepared SAM 2.1 graphs on ONNX Runtime."""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker.deep.model import CROP_SIZE, GRAPH_NAMES, check_model, get_graph_path, get_graphs_directory

FloatArray = NDArray[np.float32]

# Prompt labels.
_PADDING = 0
_BACKGROUND = 1
_FOREGROUND = 2
_TOP_LEFT = 3
_BOTTOM_RIGHT = 4

_MAX_POINTER_AGE = 15


class ImageEncoding(NamedTuple):
    """The image encoder's output for one crop. See `graphs.image_encoder.encode_image`."""

    features: FloatArray
    unconditioned: FloatArray
    middle: FloatArray
    fine: FloatArray


class Segmentation(NamedTuple):
    """Four candidate masks of one object: SAM's single-mask output, then its three multimask outputs.

    `masks` are logits of shape (4, size / 4, size / 4), `predicted_ious` has the shape (4,), and `pointers`
    are object embeddings of shape (4, 256). `presence` is the log odds that the object is in the crop.
    """

    masks: FloatArray
    predicted_ious: FloatArray
    pointers: FloatArray
    presence: float


class Network:
    """Runs `graphs`, given as paths or serialized models by name. It is stateless and thread-safe.

    Each call uses only the calling thread, so that results do not depend on the number of cores.
    """

    def __init__(self, graphs: Mapping[str, Path | bytes]) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Otherwise ONNX Runtime sends telemetry over the network.
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._sessions = {
            name: onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
            for name, graph in graphs.items()
        }

    def encode_image(self, pixels: NDArray[np.uint8]) -> ImageEncoding:
        """Encode `pixels`, an RGB crop of shape (size, size, 3). This dominates the inference time."""
        return ImageEncoding(*self._run_graph("encode_image", pixels=pixels))

    def segment_box(self, encoding: ImageEncoding, corners: Sequence[float]) -> Segmentation:
        """Segment the object in the box `corners`: left, top, right, bottom, as fractions of the crop."""
        points = np.array([*corners, 0, 0], np.float32).reshape(3, 2)
        return self._decode_masks(
            encoding, encoding.unconditioned, points, [_TOP_LEFT, _BOTTOM_RIGHT, _PADDING]
        )

    def segment_points(
        self,
        encoding: ImageEncoding,
        points: Sequence[tuple[float, float]],
        is_positive: Sequence[bool],
        previous_logits: FloatArray | None = None,
    ) -> Segmentation:
        """Segment the object at the `points` that `is_positive`. Each is (x, y) as fractions of the crop.

        `previous_logits` is the mask that the last point corrects, from an earlier result for `encoding`.
        """
        labels = [_FOREGROUND if positive else _BACKGROUND for positive in is_positive]
        padded_points = np.array([*points, (0, 0)], np.float32)
        features = encoding.unconditioned
        if previous_logits is not None:
            (features,) = self._run_graph("embed_mask", features=features, logits=previous_logits)
        return self._decode_masks(encoding, features, padded_points, [*labels, _PADDING])

    def segment_from_memory(
        self, encoding: ImageEncoding, memories: FloatArray, pointers: FloatArray
    ) -> Segmentation:
        """Segment the object of `memories` (up to 7, tokens, 64) and `pointers` (up to 16, 256).

        Both start with the prompted frame's entry, followed by the others from newest to oldest.
        """
        pointer_ages = np.array([len(pointers), *range(1, len(pointers))]).clip(max=_MAX_POINTER_AGE)
        return self._attend_and_decode(encoding, memories, np.arange(len(memories)), pointers, pointer_ages)

    def segment_from_keyframe(
        self, encoding: ImageEncoding, memories: FloatArray, pointers: FloatArray
    ) -> Segmentation:
        """Segment the object of `memories` (n, tokens, 64) and `pointers` (n, 256) of n prompted crops."""
        memory_ages = np.zeros(len(memories), np.intp)
        pointer_ages = np.ones(len(pointers), np.intp)
        return self._attend_and_decode(encoding, memories, memory_ages, pointers, pointer_ages)

    def encode_memory(self, encoding: ImageEncoding, mask: FloatArray) -> FloatArray:
        """Return the (tokens, 64) memory of `encoding` and its `mask`, (size, size) from 0 to 1."""
        memory: FloatArray = self._run_graph("encode_memory", features=encoding.features, mask=mask)[0]
        return memory

    def _attend_and_decode(
        self,
        encoding: ImageEncoding,
        memories: FloatArray,
        memory_ages: NDArray[np.intp],
        pointers: FloatArray,
        pointer_ages: NDArray[np.intp],
    ) -> Segmentation:
        (conditioned,) = self._run_graph(
            "attend_memory",
            features=encoding.features,
            memories=memories,
            memory_ages=memory_ages,
            pointers=pointers,
            pointer_ages=pointer_ages,
        )
        return self._decode_masks(encoding, conditioned, np.zeros((2, 2), np.float32), [_PADDING, _PADDING])

    def _decode_masks(
        self, encoding: ImageEncoding, features: FloatArray, points: FloatArray, labels: list[int]
    ) -> Segmentation:
        masks, predicted_ious, pointers, presence = self._run_graph(
            "decode_masks",
            features=features,
            middle=encoding.middle,
            fine=encoding.fine,
            points=points,
            labels=np.array(labels),
        )
        return Segmentation(masks, predicted_ious, pointers, presence.item())

    def _run_graph(self, graph: str, **inputs: NDArray[Any]) -> list[Any]:
        outputs: list[Any] = self._sessions[graph].run(None, inputs)
        return outputs


def load_network(size: int = CROP_SIZE) -> Network:
    """Return the network for crops of `size`, cached for the process. Raises `ModelUnavailableError`."""
    check_model()
    return _load_graphs(get_graphs_directory(), size)


@cache
def _load_graphs(directory: Path, size: int) -> Network:
    return Network({name: get_graph_path(directory, name, size) for name in GRAPH_NAMES[size]})
