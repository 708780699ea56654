"""The prompt encoder and the mask decoder."""

import numpy as np

from tracker.deep.graphs.builder import Affine, FloatArray, GraphBuilder
from tracker.deep.graphs.positions import CANVAS_SIZE, compute_token_coordinates
from tracker.deep.token_order import TOKEN_STRIDE, compute_nested_order

_DECODER = "mask_decoder"
_LAYER_COUNT = 2
_HEAD_COUNT = 8
_MASK_COUNT = 4
_MASK_STRIDE = 4
_MAX_PROMPT_LOGIT = 32.0


def decode_masks(graph: GraphBuilder, size: int) -> dict[str, str]:
    """Add the decoder for crops of `size` to `graph`. It segments the prompted or conditioned object.

    The input `points` (n, 2) are x and y as fractions of the crop. Their `labels` are 0 for padding, 1 for
    background, 2 for foreground, and 3 and 4 for a box's corners. See `network.Segmentation` for the outputs.
    """
    weights = graph.weights
    token_count = (size // TOKEN_STRIDE) ** 2
    image = graph.add(
        graph.add_input("features", np.float32, (1, token_count, 256)),
        weights["prompt_encoder.no_mask_embed.weight"],
    )
    output_tokens = [
        weights[f"{_DECODER}.{name}.weight"] for name in ("obj_score_token", "iou_token", "mask_tokens")
    ]
    tokens = graph.reshape(
        graph.add_node("Concat", np.concatenate(output_tokens), _embed_prompt(graph, size), axis=0),
        1,
        -1,
        256,
    )
    centres = (compute_token_coordinates(size) + 0.5) * TOKEN_STRIDE / size
    tokens, image = _apply_two_way_transformer(graph, tokens, image, _encode_positions(graph, centres, size))

    mask_tokens = [graph.slice(tokens, 2 + mask, 3 + mask, axis=1) for mask in range(_MASK_COUNT)]
    classifiers = [
        _apply_mlp(graph, token, f"{_DECODER}.output_hypernetworks_mlps.{mask}")
        for mask, token in enumerate(mask_tokens)
    ]
    pixels = graph.add_node("Transpose", _upsample_tokens(graph, image, token_count), perm=(0, 2, 1))
    masks = graph.add_node("MatMul", graph.add_node("Concat", *classifiers, axis=1), pixels)
    masks = graph.add_node("Gather", masks, np.argsort(compute_nested_order(size, _MASK_STRIDE)), axis=2)
    predicted_ious = _apply_mlp(graph, graph.slice(tokens, 1, 2, axis=1), f"{_DECODER}.iou_prediction_head")
    presence = _apply_mlp(graph, graph.slice(tokens, 0, 1, axis=1), f"{_DECODER}.pred_obj_score_head")
    pointers = _apply_mlp(graph, graph.add_node("Concat", *mask_tokens, axis=1), "object_pointer_proj")
    return {
        "masks": graph.reshape(masks, _MASK_COUNT, size // _MASK_STRIDE, -1),
        "qualities": graph.reshape(graph.add_node("Sigmoid", predicted_ious), _MASK_COUNT),
        "pointers": graph.reshape(pointers, _MASK_COUNT, -1),
        "presence": graph.reshape(presence, 1),
    }


def embed_mask(graph: GraphBuilder, size: int) -> dict[str, str]:
    """Add to `graph` the sum of `features` and the embedding of a mask prompt, for crops of `size`.

    The input `logits` is an earlier output of `decode_masks`, which takes the result as its `features`.
    """
    name = "prompt_encoder.mask_embed"
    side = size // _MASK_STRIDE
    logits = graph.reshape(graph.add_input("logits", np.float32, (side, side)), -1)
    logits = graph.add_node("Clip", logits, -_MAX_PROMPT_LOGIT, _MAX_PROMPT_LOGIT)
    tokens = graph.add_node("Gather", logits, compute_nested_order(size, _MASK_STRIDE))
    for layer in (1, 2):
        # In nested order, a 2 x 2 convolution of stride 2 is a linear layer on 4 consecutive tokens.
        kernel = graph.weights[f"{name}.conv{layer}.weight"]
        matrix = kernel.transpose(2, 3, 1, 0).reshape(-1, len(kernel))
        convolution = Affine(matrix, graph.weights[f"{name}.conv{layer}.bias"])
        tokens = graph.apply_linear(graph.reshape(tokens, -1, len(matrix)), convolution, keep_float=True)
        tokens = graph.apply_gelu(graph.apply_layer_norm(tokens, f"{name}.layer_norm{layer}", 1e-6))
    embedding = graph.apply_linear(tokens, f"{name}.conv3", keep_float=True)
    # `decode_masks` always adds the embedding for no mask.
    embedding = graph.add_node("Sub", embedding, graph.weights["prompt_encoder.no_mask_embed.weight"])
    features = graph.add_input("features", np.float32, (1, (size // TOKEN_STRIDE) ** 2, 256))
    return {"prompted": graph.add(features, embedding)}


def _embed_prompt(graph: GraphBuilder, size: int) -> str:
    points = graph.add_input("points", np.float32, ("n", 2))
    labels = graph.add_input("labels", np.int64, ("n",))
    label_embeddings = np.concatenate(
        [graph.weights[f"prompt_encoder.{name}.weight"] for name in ("not_a_point_embed", "point_embed")]
    )
    has_position = np.array([[0.0], [1], [1], [1], [1]])
    positions = graph.add_node(
        "Mul", _encode_positions(graph, points, size), graph.add_node("Gather", has_position, labels)
    )
    return graph.add(positions, graph.add_node("Gather", label_embeddings, labels))


def _encode_positions(graph: GraphBuilder, points: str | FloatArray, size: int) -> str:
    """Return the Fourier features of `points` (n, 2), which are fractions of a crop of `size`."""
    projection = 4 * np.pi * size / CANVAS_SIZE * graph.weights["shared_image_embedding.positional_embedding"]
    angles = graph.add_node("MatMul", graph.add_node("Sub", points, 0.5), projection)
    return graph.add_node("Concat", graph.add_node("Sin", angles), graph.add_node("Cos", angles), axis=1)


def _apply_two_way_transformer(
    graph: GraphBuilder, prompt: str, image: str, positions: str
) -> tuple[str, str]:
    """Apply cross-attention between `prompt` and `image` tokens in both directions, and return both."""

    def apply_attention_layer(name: str, *sources: str) -> str:
        parts = [
            graph.apply_linear(x, f"{name}.{part}_proj", keep_float=True)
            for x, part in zip(sources, "qkv", strict=True)
        ]
        return graph.apply_linear(
            graph.apply_attention(parts[0], parts[1], parts[2], _HEAD_COUNT),
            f"{name}.o_proj",
            keep_float=True,
        )

    def attend_to_image(name: str, tokens: str, image: str) -> str:
        return graph.add(
            tokens, apply_attention_layer(name, graph.add(tokens, prompt), graph.add(image, positions), image)
        )

    tokens = prompt
    for layer in range(_LAYER_COUNT):
        name = f"{_DECODER}.transformer.layers.{layer}"
        if layer == 0:
            tokens = apply_attention_layer(f"{name}.self_attn", tokens, tokens, tokens)
        else:
            queries = graph.add(tokens, prompt)
            tokens = graph.add(tokens, apply_attention_layer(f"{name}.self_attn", queries, queries, tokens))
        tokens = graph.apply_layer_norm(tokens, f"{name}.layer_norm1")
        tokens = attend_to_image(f"{name}.cross_attn_token_to_image", tokens, image)
        tokens = graph.apply_layer_norm(tokens, f"{name}.layer_norm2")
        hidden = graph.add_node("Relu", graph.apply_linear(tokens, f"{name}.mlp.proj_in"))
        tokens = graph.add(tokens, graph.apply_linear(hidden, f"{name}.mlp.proj_out"))
        tokens = graph.apply_layer_norm(tokens, f"{name}.layer_norm3")
        sources = graph.add(image, positions), graph.add(tokens, prompt), tokens
        image = graph.add(image, apply_attention_layer(f"{name}.cross_attn_image_to_token", *sources))
        image = graph.apply_layer_norm(image, f"{name}.layer_norm4")
    tokens = attend_to_image(f"{_DECODER}.transformer.final_attn_token_to_image", tokens, image)
    return graph.apply_layer_norm(tokens, f"{_DECODER}.transformer.layer_norm_final_attn"), image


def _upsample_tokens(graph: GraphBuilder, image: str, token_count: int) -> str:
    """Upsample `image` twice, adding the encoder's finer tokens. Returns (1, 16 * `token_count`, 32)."""

    def upsample_once(x: str, name: str, skip_input: str, shape: tuple[int, int, int]) -> str:
        kernel = graph.weights[f"{_DECODER}.{name}.weight"]
        bias = graph.weights[f"{_DECODER}.{name}.bias"]
        transposed_convolution = Affine(
            kernel.transpose(0, 2, 3, 1).reshape(len(kernel), -1), np.tile(bias, 4)
        )
        x = graph.reshape(graph.apply_linear(x, transposed_convolution, keep_float=True), *shape)
        return graph.add(x, graph.add_input(skip_input, np.float32, shape))

    image = upsample_once(image, "upscale_conv1", "middle", (1, 4 * token_count, 64))
    image = graph.apply_gelu(graph.apply_layer_norm(image, f"{_DECODER}.upscale_layer_norm", 1e-6))
    return graph.apply_gelu(upsample_once(image, "upscale_conv2", "fine", (1, 16 * token_count, 32)))


def _apply_mlp(graph: GraphBuilder, x: str, name: str) -> str:
    for layer in ("proj_in", "layers.0"):
        x = graph.add_node("Relu", graph.apply_linear(x, f"{name}.{layer}", keep_float=True))
    return graph.apply_linear(x, f"{name}.proj_out", keep_float=True)
