"""SAM 2.1 tiny as ONNX graphs, built from its published weights. Only `keepsight model` imports this."""

from collections.abc import Iterator

from onnx import ModelProto

from tracker.deep.graphs.builder import GraphBuilder, Weights
from tracker.deep.graphs.image_encoder import encode_image
from tracker.deep.graphs.mask_decoder import decode_masks, embed_mask
from tracker.deep.graphs.memory import attend_memory, encode_memory
from tracker.deep.model import GRAPH_NAMES

_LAYER_BUILDERS = {
    function.__name__: function
    for function in (encode_image, attend_memory, decode_masks, encode_memory, embed_mask)
}


def build_graphs(weights: Weights, size: int, quantise: bool = True) -> Iterator[tuple[str, ModelProto]]:
    """Yield the name and graph of each of `GRAPH_NAMES[size]`, built from the checkpoint `weights`.

    `size` is the crop's side in pixels: a multiple of 32 up to 224, or a multiple of 224. With `quantise`
    the large matrix products use 8-bit integers, and without it float32.
    """
    for name in GRAPH_NAMES[size]:
        graph = GraphBuilder(weights, quantise)
        yield name, graph.build_model(name, _LAYER_BUILDERS[name](graph, size))
