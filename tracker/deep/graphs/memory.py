"""The memory encoder, and the memory attention that conditions a crop on earlier frames."""

import numpy as np

from tracker.deep.graphs.builder import Affine, FloatArray, GraphBuilder
from tracker.deep.graphs.positions import compute_frequencies, compute_rotary_angles, compute_sine_encoding
from tracker.deep.token_order import TOKEN_STRIDE, compute_nested_order

_ATTENTION_LAYERS = 4
_FUSER_LAYERS = 2
_DOWNSAMPLING_LAYERS = 4
_CHANNELS = 256
_MEMORY_CHANNELS = 64
_MAX_POINTER_AGE = 15
# The rotary embedding rotates adjacent channel pairs. This order puts one of each pair in each half.
_EVEN_THEN_ODD = np.arange(_CHANNELS).reshape(-1, 2).T.ravel()


def encode_memory(graph: GraphBuilder, size: int) -> dict[str, str]:
    """Add to `graph` the fusion of `features` and a (`size`, `size`) `mask` into a (tokens, 64) `memory`."""
    side = size // TOKEN_STRIDE
    order = compute_nested_order(size, TOKEN_STRIDE)
    features = graph.add_input("features", np.float32, (1, side * side, _CHANNELS))
    mask = graph.reshape(graph.add_input("mask", np.float32, (size, size)), 1, size, size, 1)

    def convolve_channels_last(x: str, name: str, stride: int = 1, groups: int = 1) -> str:
        planes = graph.apply_convolution(
            graph.add_node("Transpose", x, perm=(0, 3, 1, 2)), name, stride, groups
        )
        return graph.add_node("Transpose", planes, perm=(0, 2, 3, 1))

    mask = graph.add(graph.add_node("Mul", mask, 20.0), -10.0)
    for layer in range(_DOWNSAMPLING_LAYERS):
        name = f"memory_encoder.mask_downsampler.layers.{layer}"
        mask = graph.apply_gelu(
            graph.apply_layer_norm(
                convolve_channels_last(mask, f"{name}.conv", 2), f"{name}.layer_norm", 1e-6
            )
        )
    image = graph.reshape(graph.add_node("Gather", features, np.argsort(order), axis=1), 1, side, side, -1)
    fused = graph.add(
        graph.apply_linear(image, "memory_encoder.feature_projection", keep_float=True),
        graph.apply_linear(mask, "memory_encoder.mask_downsampler.final_conv", keep_float=True),
    )
    for layer in range(_FUSER_LAYERS):
        name = f"memory_encoder.memory_fuser.layers.{layer}"
        hidden = convolve_channels_last(fused, f"{name}.depthwise_conv", groups=_CHANNELS)
        hidden = graph.apply_linear(
            graph.apply_layer_norm(hidden, f"{name}.layer_norm", 1e-6), f"{name}.pointwise_conv1"
        )
        output_projection = graph.get_affine(f"{name}.pointwise_conv2").scale_outputs(
            graph.weights[f"{name}.scale"]
        )
        fused = graph.add(fused, graph.apply_linear(graph.apply_gelu(hidden), output_projection))
    memory = graph.reshape(
        graph.apply_linear(fused, "memory_encoder.projection", keep_float=True), -1, _MEMORY_CHANNELS
    )
    return {"memory": graph.add_node("Gather", memory, order)}


def attend_memory(graph: GraphBuilder, size: int) -> dict[str, str]:
    """Add to `graph` the attention of `features` to `memories` (m, tokens, 64) and `pointers` (p, 256).

    `memory_ages` (m,) is 0 for a prompted crop, and otherwise from 1 for the newest up to 6. `pointer_ages`
    (p,) also counts crops, up to 15. `size` is the crop's side in pixels.
    """
    token_count = (size // TOKEN_STRIDE) ** 2
    angles = compute_rotary_angles(size, _CHANNELS)
    tokens = graph.add(
        graph.add_input("features", np.float32, (1, token_count, _CHANNELS)),
        0.1 * compute_sine_encoding(size, _CHANNELS),
    )
    memories = graph.add_input("memories", np.float32, ("m", token_count, _MEMORY_CHANNELS))
    pointers = graph.reshape(
        graph.add_input("pointers", np.float32, ("p", _CHANNELS)), 0, -1, _MEMORY_CHANNELS
    )
    positioned_memories = graph.add(memories, _encode_memory_positions(graph, size))
    positioned_pointers = graph.add(pointers, _encode_pointer_ages(graph))

    def concatenate_tokens(first: str, second: str, channels: int) -> str:
        return graph.add_node("Concat", *(graph.reshape(x, -1, channels) for x in (first, second)), axis=0)

    def project_and_rotate(x: str, projection: Affine) -> str:
        return _apply_rotary_embedding(
            graph, graph.apply_linear(x, projection.select_outputs(_EVEN_THEN_ODD)), angles
        )

    def apply_attention_layer(name: str, x: str, keys: str, values: str) -> str:
        # With one head, the value and output projections are one product, which can follow the averaging.
        queries = project_and_rotate(x, graph.get_affine(f"{name}.q_proj").scale_outputs(_CHANNELS**-0.5))
        scores = graph.add_node("Gemm", graph.reshape(queries, token_count, -1), keys, transB=1)
        mean = graph.add_node("MatMul", graph.add_node("Softmax", scores), values)
        return graph.apply_linear(
            mean, graph.get_affine(f"{name}.v_proj").compose(graph.get_affine(f"{name}.o_proj"))
        )

    memory_values = concatenate_tokens(memories, pointers, _MEMORY_CHANNELS)
    for layer in range(_ATTENTION_LAYERS):
        name = f"memory_attention.layers.{layer}"
        normalized = graph.apply_layer_norm(tokens, f"{name}.layer_norm1")
        keys = graph.reshape(
            project_and_rotate(normalized, graph.get_affine(f"{name}.self_attn.k_proj")), token_count, -1
        )
        tokens = graph.add(tokens, apply_attention_layer(f"{name}.self_attn", normalized, keys, normalized))

        normalized = graph.apply_layer_norm(tokens, f"{name}.layer_norm2")
        key_projection = graph.get_affine(f"{name}.cross_attn_image.k_proj")
        pointer_keys = graph.apply_linear(positioned_pointers, key_projection.select_outputs(_EVEN_THEN_ODD))
        keys = concatenate_tokens(
            project_and_rotate(positioned_memories, key_projection), pointer_keys, _CHANNELS
        )
        tokens = graph.add(
            tokens, apply_attention_layer(f"{name}.cross_attn_image", normalized, keys, memory_values)
        )

        hidden = graph.apply_linear(graph.apply_layer_norm(tokens, f"{name}.layer_norm3"), f"{name}.linear1")
        tokens = graph.add(tokens, graph.apply_linear(graph.add_node("Relu", hidden), f"{name}.linear2"))
    return {"conditioned": graph.apply_layer_norm(tokens, "memory_attention.layer_norm")}


def _encode_memory_positions(graph: GraphBuilder, size: int) -> str:
    """Return the (m, tokens, 64) spatial and temporal encoding of the memories."""
    age_encodings = np.roll(graph.weights["memory_temporal_positional_encoding"][:, 0], 1, axis=0)
    ages = graph.add_input("memory_ages", np.int64, ("m",))
    return graph.add_node("Gather", age_encodings + compute_sine_encoding(size, _MEMORY_CHANNELS), ages)


def _encode_pointer_ages(graph: GraphBuilder) -> str:
    """Return the (p, 1, 64) temporal encoding of the pointers."""
    angles = np.linspace(0, 1, _MAX_POINTER_AGE + 1)[:, None, None] * compute_frequencies(
        _CHANNELS // 4
    ).repeat(2)
    matrix, bias = graph.get_affine("temporal_positional_encoding_projection_layer")
    age_encodings = np.concatenate([np.sin(angles), np.cos(angles)], axis=-1) @ matrix + bias
    return graph.add_node("Gather", age_encodings, graph.add_input("pointer_ages", np.int64, ("p",)))


def _apply_rotary_embedding(graph: GraphBuilder, x: str, angles: FloatArray) -> str:
    """Rotate each pair (i, i + channels / 2) of the channels of `x` by `angles[token, i]`."""
    half = _CHANNELS // 2
    cosines = np.cos(angles)
    sines = np.sin(angles)
    swapped = graph.add_node(
        "Concat", graph.slice(x, half, _CHANNELS, -1), graph.slice(x, 0, half, -1), axis=-1
    )
    return graph.add(
        graph.add_node("Mul", x, np.hstack([cosines, cosines])),
        graph.add_node("Mul", swapped, np.hstack([-sines, sines])),
    )
