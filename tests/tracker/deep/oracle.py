"""Runs the `transformers` implementation on sequences of crops: `python oracle.py INPUTS.npz ...`.

Each file is overwritten with its outputs. This needs PyTorch, so the tests run it with the interpreter that
SAM2_ORACLE_PYTHON names.
"""

import sys

import numpy as np
import torch
from transformers import Sam2VideoConfig, Sam2VideoInferenceSession, Sam2VideoModel

CANVAS_SIZE = 1024


def load_model(repository, revision, size):
    """Load the published weights, with the configuration adapted to images of `size` x `size` pixels."""
    config = Sam2VideoConfig.from_pretrained(repository, revision=revision)
    config.image_size = config.prompt_encoder_config.image_size = size
    config.memory_attention_rope_feat_sizes = [size // 16] * 2
    config.vision_config.backbone_feature_sizes = [[size // stride] * 2 for stride in (4, 8, 16)]
    config.vision_config.backbone_config.window_size_per_stage = [
        8,
        4,
        min(size // 16, 14),
        min(size // 32, 7),
    ]
    config.mask_decoder_config.dynamic_multimask_via_stability = False
    model = Sam2VideoModel.from_pretrained(repository, revision=revision, config=config).eval()
    crop_position_encodings(model, size)
    return model


def crop_position_encodings(model, size):
    """Replace the positional encodings of `model` by those of the central `size` pixels of the canvas."""

    def get_centre_slice(stride):
        return slice((CANVAS_SIZE - size) // 2 // stride, (CANVAS_SIZE + size) // 2 // stride)

    def patch_sine_encoding(module):
        original_forward = module.forward

        def forward(shape, *arguments):
            stride = size // shape[-1]
            encodings = original_forward(
                torch.Size([*shape[:2], CANVAS_SIZE // stride, CANVAS_SIZE // stride]), *arguments
            )
            return encodings[..., get_centre_slice(stride), get_centre_slice(stride)]

        module.forward = forward

    backbone = model.vision_encoder.backbone
    interpolated = torch.nn.functional.interpolate(backbone.pos_embed, size=CANVAS_SIZE // 4, mode="bicubic")
    backbone.pos_embed = torch.nn.Parameter(interpolated[..., get_centre_slice(4), get_centre_slice(4)])
    patch_sine_encoding(model.vision_encoder.neck.position_encoding)
    patch_sine_encoding(model.memory_encoder.position_encoding)
    for fourier in (model.shared_image_embedding, model.prompt_encoder.shared_embedding):
        fourier.positional_embedding = fourier.positional_embedding * size / CANVAS_SIZE


def run_sequence(path):
    inputs = dict(np.load(path))
    crops = inputs["crops"]
    size = crops.shape[1]
    model = load_model(inputs["repository"].item(), inputs["revision"].item(), size)
    normalized = (crops / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    frames = torch.tensor(normalized, dtype=torch.float32).permute(0, 3, 1, 2)

    session = Sam2VideoInferenceSession(video_height=size, video_width=size, dtype=torch.float32)
    corners = torch.tensor(inputs["corners"] * size - 0.5, dtype=torch.float32).reshape(1, 1, 2, 2)
    prompt = {"point_coords": corners, "point_labels": torch.tensor([[[2, 3]]])}
    session.add_point_inputs(session.obj_id_to_idx(1), 0, prompt)
    session.obj_with_new_inputs = [1]
    with torch.inference_mode():
        results = [model(session, frame=frame) for frame in frames]
        logits = results[0].pred_masks
        mask_embedding = model.prompt_encoder.mask_embed(logits.clamp(-32, 32))[0].flatten(1).T
        mask_embedding = mask_embedding - model.prompt_encoder.no_mask_embed.weight
    np.savez(
        path,
        mask_embedding=mask_embedding.numpy(),
        masks=[result.pred_masks[0, 0].numpy() for result in results],
        presence=[result.object_score_logits.item() for result in results],
    )


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        run_sequence(argument)
