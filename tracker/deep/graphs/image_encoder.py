"""The image encoder: the Hiera-T backbone and its feature pyramid."""

import cv2
import numpy as np

from tracker.deep.graphs.builder import FloatArray, GraphBuilder
from tracker.deep.graphs.positions import CANVAS_SIZE
from tracker.deep.token_order import CELL_SIZE, compute_nested_order, count_windows_per_side

_BACKBONE = "vision_encoder.backbone"
_BLOCKS_PER_STAGE = (1, 2, 7, 2)
_PATCH_STRIDE = 4
_HEAD_CHANNELS = 96
# The first blocks attend within a cell. The others attend within a window, or globally.
_CELL_BLOCK_COUNT = 4
_GLOBAL_BLOCKS = (5, 7, 9)
_IMAGENET_MEAN = 255 * np.array([0.485, 0.456, 0.406])
_IMAGENET_DEVIATION = 255 * np.array([0.229, 0.224, 0.225])


def encode_image(graph: GraphBuilder, size: int) -> dict[str, str]:
    """Add the encoder to `graph`. Its input `pixels` is RGB of shape (`size`, `size`, 3).

    The outputs are tokens: `features` (stride 16) for memory attention, `unconditioned` for a crop without
    memories, and `middle` (stride 8) and `fine` (stride 4) for the mask decoder's upsampling.
    """
    tokens = _embed_patches(graph, size)
    stages = []
    block = 0
    for block_count in _BLOCKS_PER_STAGE:
        for index in range(block_count):
            name = f"{_BACKBONE}.blocks.{block}"
            has_pooling = block > 0 and index == 0
            tokens = _apply_block(graph, tokens, name, _count_windows(block, size), has_pooling)
            block += 1
        stages.append(tokens)

    fine, middle, coarse, coarsest = (
        graph.get_affine(f"vision_encoder.neck.convs.{n}") for n in (3, 2, 1, 0)
    )
    features = graph.add(
        graph.reshape(graph.apply_linear(stages[2], coarse, keep_float=True), -1, 4, 256),
        graph.reshape(graph.apply_linear(stages[3], coarsest, keep_float=True), -1, 1, 256),
    )
    features = graph.reshape(features, 1, -1, 256)
    return {
        "features": features,
        "unconditioned": graph.add(features, graph.weights["no_memory_embedding"]),
        "middle": graph.apply_linear(
            stages[1], middle.compose(graph.get_affine("mask_decoder.conv_s1")), keep_float=True
        ),
        "fine": graph.apply_linear(
            stages[0], fine.compose(graph.get_affine("mask_decoder.conv_s0")), keep_float=True
        ),
    }


def _count_windows(block: int, size: int) -> int:
    if block < _CELL_BLOCK_COUNT:
        return (size // CELL_SIZE) ** 2
    return 1 if block in _GLOBAL_BLOCKS else count_windows_per_side(size) ** 2


def _embed_patches(graph: GraphBuilder, size: int) -> str:
    pixels = graph.add_node("Cast", graph.add_input("pixels", np.uint8, (size, size, 3)), to=1)
    planes = graph.reshape(graph.add_node("Transpose", pixels, perm=(2, 0, 1)), 1, 3, size, size)
    planes = graph.add_node("Sub", planes, _IMAGENET_MEAN[:, None, None])
    planes = graph.add_node("Mul", planes, 1 / _IMAGENET_DEVIATION[:, None, None])
    patches = graph.apply_convolution(planes, f"{_BACKBONE}.patch_embed.projection", _PATCH_STRIDE)
    tokens = graph.add_node("Transpose", graph.reshape(patches, 1, _HEAD_CHANNELS, -1), perm=(0, 2, 1))
    order = compute_nested_order(size, _PATCH_STRIDE)
    return graph.add(
        graph.add_node("Gather", tokens, order, axis=1), _compute_position_embedding(graph, size)[order]
    )


def _compute_position_embedding(graph: GraphBuilder, size: int) -> FloatArray:
    """Return the (tokens, channels) sum of the interpolated global and the tiled window embeddings."""
    side = CANVAS_SIZE // _PATCH_STRIDE
    cell_count = size // CELL_SIZE
    centre = slice((CANVAS_SIZE - size) // 2 // _PATCH_STRIDE, (CANVAS_SIZE + size) // 2 // _PATCH_STRIDE)
    global_embedding = [
        cv2.resize(plane, (side, side), interpolation=cv2.INTER_CUBIC)[centre, centre]
        for plane in graph.weights[f"{_BACKBONE}.pos_embed"][0]
    ]
    window_embedding = np.tile(graph.weights[f"{_BACKBONE}.pos_embed_window"][0], (1, cell_count, cell_count))
    embedding: FloatArray = np.array(global_embedding) + window_embedding
    return embedding.reshape(_HEAD_CHANNELS, -1).T


def _apply_block(graph: GraphBuilder, tokens: str, name: str, window_count: int, has_pooling: bool) -> str:
    """Apply the Hiera block `name`. With `has_pooling`, tokens fall 4x and channels double."""
    qkv_projection = graph.get_affine(f"{name}.attn.qkv")
    channels = len(qkv_projection.bias) // 3

    def apply_max_pool(x: str) -> str:
        return graph.add_node("ReduceMax", graph.reshape(x, -1, 4, channels), [1], keepdims=0)

    normalized = graph.apply_layer_norm(tokens, f"{name}.layer_norm1", 1e-6)
    queries, keys, values = (
        graph.apply_linear(
            normalized, qkv_projection.select_outputs(slice(part * channels, (part + 1) * channels))
        )
        for part in range(3)
    )
    if has_pooling:
        queries = apply_max_pool(queries)
        tokens = apply_max_pool(graph.apply_linear(normalized, f"{name}.proj"))
    queries, keys, values = (graph.reshape(x, window_count, -1, channels) for x in (queries, keys, values))
    attended = graph.reshape(
        graph.apply_attention(queries, keys, values, channels // _HEAD_CHANNELS), 1, -1, channels
    )
    tokens = graph.add(tokens, graph.apply_linear(attended, f"{name}.attn.proj"))

    hidden = graph.apply_linear(
        graph.apply_layer_norm(tokens, f"{name}.layer_norm2", 1e-6), f"{name}.mlp.proj_in"
    )
    return graph.add(tokens, graph.apply_linear(graph.apply_gelu(hidden), f"{name}.mlp.proj_out"))
