"""The graphs match the `transformers` implementation, and are deterministic."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.deep_model import needs_model
from tracker.deep.model import CROP_SIZE, SEGMENTATION_CROP_SIZE
from tracker.deep.network import Network, load_network
from tracker.deep.token_order import TOKEN_STRIDE, compute_nested_order

pytestmark = needs_model

ORACLE = os.environ.get("SAM2_ORACLE_PYTHON")
CORNERS = np.array([0.24, 0.30, 0.60, 0.78])


def render_crop(step, size=CROP_SIZE):
    """Return an RGB crop of a striped ellipse that moves and rotates with `step`, beside a static circle."""
    noise = np.random.default_rng(0).integers((20, 80, 120), (60, 140, 200), (8, 8, 3), np.uint8)
    image = cv2.resize(noise, (500, 500), interpolation=cv2.INTER_CUBIC)
    cv2.circle(image, (420, 90), 60, (110, 105, 100), -1)
    centre = (210 + 22 * step, 270 - 9 * step)
    cv2.ellipse(image, centre, (88, 118), 6 * step, 0, 360, (240, 130, 30), -1)
    cv2.ellipse(image, centre, (80, 20), 6 * step, 0, 360, (250, 240, 230), -1)
    return cv2.resize(image, (size, size), interpolation=cv2.INTER_AREA)


CROPS = np.array([render_crop(step) for step in range(5)])
LARGE_CROP = render_crop(0, SEGMENTATION_CROP_SIZE)


def track_crops(network):
    """Return the mask logits and presence for each of `CROPS`, with SAM 2's memory update rule."""
    masks = []
    presence = []
    memories = []
    pointers = []
    for pixels in CROPS:
        encoding = network.encode_image(pixels)
        if memories:
            result = network.segment_from_memory(encoding, np.array(memories), np.array(pointers))
            best_index = 1 + result.predicted_ious[1:].argmax()
        else:
            result = network.segment_box(encoding, CORNERS)
            best_index = 0
        logits = cv2.resize(result.masks[best_index], (CROP_SIZE, CROP_SIZE))
        mask = 1 / (1 + np.exp(-logits)) if memories else np.float32(logits > 0)
        memories.insert(1, network.encode_memory(encoding, mask))
        pointers.insert(1, result.pointers[best_index])
        masks.append(result.masks[best_index])
        presence.append(result.presence)
    return np.array(masks), np.array(presence)


@pytest.fixture(scope="module")
def oracle_outputs(tmp_path_factory):
    if not ORACLE:
        pytest.skip("needs SAM2_ORACLE_PYTHON, a Python with .ci/torch-requirements.txt")
    from tracker.deep.prepare import REPOSITORY, REVISION

    directory = tmp_path_factory.mktemp("oracle")
    paths = {}
    for crops in (CROPS, LARGE_CROP[None]):
        size = crops.shape[1]
        paths[size] = directory / f"{size}.npz"
        np.savez(paths[size], crops=crops, corners=CORNERS, repository=REPOSITORY, revision=REVISION)
    subprocess.run([ORACLE, Path(__file__).with_name("oracle.py"), *paths.values()], check=True)
    return {size: dict(np.load(path)) for size, path in paths.items()}


def build_float_network(size):
    from safetensors.numpy import load_file

    from tracker.deep.graphs import build_graphs
    from tracker.deep.prepare import fetch_weights

    graphs = build_graphs(load_file(fetch_weights()), size, quantise=False)
    return Network({name: graph.SerializeToString() for name, graph in graphs})


@pytest.mark.slow
def test_graphs_with_several_attention_windows_match_the_oracle_logits(oracle_outputs):
    network = build_float_network(SEGMENTATION_CROP_SIZE)
    expected = oracle_outputs[SEGMENTATION_CROP_SIZE]
    encoding = network.encode_image(LARGE_CROP)
    logits = network.segment_box(encoding, CORNERS).masks[0]
    np.testing.assert_allclose(logits, expected["masks"][0], atol=0.002)

    embedding = expected["mask_embedding"][compute_nested_order(SEGMENTATION_CROP_SIZE, TOKEN_STRIDE)]
    prompted_encoding = encoding._replace(unconditioned=encoding.unconditioned + embedding)
    np.testing.assert_allclose(
        network.segment_points(encoding, [(0.4, 0.5)], [True], expected["masks"][0]).masks,
        network.segment_points(prompted_encoding, [(0.4, 0.5)], [True]).masks,
        atol=0.002,
    )


@pytest.mark.slow
def test_float_graphs_match_the_oracle_logits(oracle_outputs):
    expected = oracle_outputs[CROP_SIZE]
    masks, presence = track_crops(build_float_network(CROP_SIZE))
    np.testing.assert_allclose(masks[0], expected["masks"][0], atol=0.002)
    # The oracle rounds its memories to bfloat16.
    np.testing.assert_allclose(masks, expected["masks"], atol=0.05)
    np.testing.assert_allclose(presence, expected["presence"], atol=0.02)


@pytest.mark.slow
def test_quantized_graphs_match_the_oracle_masks(oracle_outputs):
    expected = oracle_outputs[CROP_SIZE]
    masks, presence = track_crops(load_network())
    actual_bitmaps = masks > 0
    expected_bitmaps = expected["masks"] > 0
    assert (
        (actual_bitmaps & expected_bitmaps).sum(axis=(1, 2))
        / (actual_bitmaps | expected_bitmaps).sum(axis=(1, 2))
    ).min() > 0.97
    np.testing.assert_allclose(presence, expected["presence"], rtol=0.25)


def test_concurrent_inference_is_bit_identical():
    network = load_network()
    single_thread_masks, _ = track_crops(network)
    with ThreadPoolExecutor(2) as pool:
        for masks, _ in pool.map(track_crops, [network] * 2):
            np.testing.assert_array_equal(masks, single_thread_masks)
