"""Training the box regressor with PyTorch, and turning it into the arrays that the tracker loads."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from tqdm import trange

from fitting.boxes.samples import Samples
from tracker.core.refinement.cues import CUES
from tracker.core.refinement.network import EDGE_UNIT, LAYERS

_BATCH, _FOOTAGE_IN_BATCH = 64, 24
_LARGEST_EDGE = 0.5  # The window shows no further.
_LEAST_OVERLAP = 0.15  # A box that is further off teaches only the fit.
_SPREAD_WEIGHT, _FIT_WEIGHT = 0.15, 0.4
_ON_TARGET = 0.25


def train(footage: Samples, puppets: Samples, steps: int) -> dict[str, NDArray[Any]]:
    """Each layer's `kernelN` and `biasN`."""
    torch.manual_seed(0)
    random, network = np.random.default_rng(0), _build()
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, total_steps=steps, pct_start=0.15)
    for step in trange(steps, disable=None):
        drawn = [
            _draw(footage, _FOOTAGE_IN_BATCH, random),
            _draw(puppets, _BATCH - _FOOTAGE_IN_BATCH, random),
        ]
        maps, edges, overlaps = map(torch.from_numpy, Samples.join(drawn))
        maps, edges = _mirrored(maps, edges, step)
        predicted = network(maps.contiguous(memory_format=torch.channels_last) / 255).flatten(1)
        optimiser.zero_grad()
        _loss(predicted, edges, overlaps).backward()
        optimiser.step()
        schedule.step()
    return _arrays(network.eval())


def _build() -> Any:
    layers, inputs = [], len(CUES)
    for size, stride, channels in LAYERS:
        convolution = torch.nn.Conv2d(inputs, channels, size, stride)
        layers.append(torch.nn.Sequential(convolution, torch.nn.BatchNorm2d(channels), torch.nn.ReLU()))
        inputs = channels
    return torch.nn.Sequential(*layers[:-1], convolution).to(memory_format=torch.channels_last)


def _draw(samples: Samples, count: int, random: np.random.Generator) -> Samples:
    rows = random.integers(len(samples.maps), size=count)
    return Samples(samples.maps[rows], samples.edges[rows], samples.overlaps[rows])


def _mirrored(maps: Any, edges: Any, step: int) -> tuple[Any, Any]:
    """Each of a square's eight symmetries in turn."""
    if step & 1:
        maps, edges = maps.flip(3), edges[:, [1, 0, 2, 3]]
    if step & 2:
        maps, edges = maps.flip(2), edges[:, [0, 1, 3, 2]]
    if step & 4:
        maps, edges = maps.transpose(2, 3), edges[:, [2, 3, 0, 1]]
    return maps, edges


def _loss(predicted: Any, edges: Any, overlaps: Any) -> Any:
    """The edges' absolute error, its Laplace likelihood under the spread, and two cross entropies."""
    error = (predicted[:, :4] - edges.clamp(-_LARGEST_EDGE, _LARGEST_EDGE) / EDGE_UNIT).abs()
    spread, near = predicted[:, 4:8], overlaps[:, None] > _LEAST_OVERLAP
    surprise = error.detach() * torch.exp(-spread) + spread
    fit = torch.nn.functional.binary_cross_entropy_with_logits(
        predicted[:, 8:10], torch.stack([overlaps, overlaps > _ON_TARGET], 1)
    )
    return ((error + _SPREAD_WEIGHT * surprise) * near).mean() + _FIT_WEIGHT * fit


def _arrays(network: Any) -> dict[str, NDArray[Any]]:
    folded = [torch.nn.utils.fuse_conv_bn_eval(layer[0], layer[1]) for layer in network[:-1]]
    arrays = {}
    for index, layer in enumerate([*folded, network[-1]]):
        arrays[f"kernel{index}"] = layer.weight.detach().numpy().astype(np.float16)
        arrays[f"bias{index}"] = layer.bias.detach().numpy()
    return arrays
