"""Generated clips of jointed, textured shapes that change their outline, with exact boxes.

Footage with ground truth shows few kinds of object, and its boxes are often loose. These supply the variety.
Textures and backgrounds are cut from the stills that the caller gives.
"""

from collections.abc import Iterator, Sequence
from math import cos, exp, pi, sin

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker.core.region import Region
from tracker.image import Pixels
from tracker.shapes import Box

Matrix = NDArray[np.float64]

_CANVAS, _SPRITE = 144, 64
_RADIUS = 26  # Of a part, within its sprite.


def _texture(stills: Sequence[Pixels], side: int, least: float, random: np.random.Generator) -> Pixels:
    """The busiest of three squares cut from stills, each at least `least` of its still's height wide."""
    patches = []
    for _ in range(3):
        still = stills[int(random.integers(len(stills)))]
        size = int(min(still.shape[:2]) * least ** random.random())
        top, left = (random.integers(limit - size + 1) for limit in still.shape[:2])
        patches.append(still[top : top + size, left : left + size])
    busiest = max(patches, key=lambda patch: cv2.Laplacian(cv2.resize(patch, (24, 24)), cv2.CV_16S).std())
    return np.asarray(cv2.resize(busiest, (side, side)), np.uint8)


def _outline(random: np.random.Generator) -> Pixels:
    """The mask of a blob, a polygon or a rounded rectangle."""
    angles = np.linspace(0, 2 * pi, random.choice([5, 7, 32, 32, 32]), endpoint=False)
    power = random.choice([2, 2, 3, 8])
    radii = (np.abs(np.cos(angles)) ** power + np.abs(np.sin(angles)) ** power) ** (-1 / power)
    roughness = random.uniform(0, 0.22)
    for order in (1, 2, 3, 5):
        radii *= 1 + roughness * random.normal() / order**0.5 * np.cos(order * angles + random.uniform(0, 7))
    points = np.stack([np.cos(angles), np.sin(angles)], 1) * radii[:, None]
    mask = np.zeros((_SPRITE, _SPRITE), np.uint8)
    cv2.fillPoly(mask, [(points / np.abs(points).max() * _RADIUS + _SPRITE / 2).astype(np.int32)], 255)
    return mask


def _affine(x: float = 0, y: float = 0, angle: float = 0, across: float = 1, down: float = 1) -> Matrix:
    """Stretch, then turn, then shift."""
    c, s = cos(angle), sin(angle)
    return np.array([[c * across, -s * down, x], [s * across, c * down, y], [0, 0, 1]])


class _Wander:
    """Smooth random curves that start at 0 and reach about `spread` in a clip."""

    def __init__(self, spread: Sequence[float], random: np.random.Generator) -> None:
        self._spread = np.array(spread) * random.normal(size=len(spread))
        self._speed, self._phase = random.uniform(0.8, 4, len(spread)), random.uniform(0, 7, len(spread))

    def move_to(self, time: float) -> list[float]:
        return list(self._spread * (np.sin(self._speed * time + self._phase) - np.sin(self._phase)))


class _Puppet:
    """A body of radius 1 and up to four limbs that swing on it. Each part's texture may slide or change."""

    def __init__(self, stills: Sequence[Pixels], agility: float, random: np.random.Generator) -> None:
        self._parts = []
        skins = [_texture(stills, _SPRITE, 0.06, random) for _ in range(3)]
        for index in range(random.choice([1, 1, 2, 3, 4, 5])):
            skin = skins[index and random.integers(3)]
            flat = np.full_like(skin, (random.uniform(0, 255) + random.normal(0, 20, 3)).clip(0, 255))
            skin = np.asarray(
                cv2.addWeighted(skin, 1 - (share := random.choice([0, 0, 0.6])), flat, share, 0)
            )
            turned = (
                skin
                if random.random() > agility * 0.6
                else np.ascontiguousarray((skin if random.random() < 0.7 else skins[2])[::-1, ::-1])
            )
            angle, length = random.uniform(0, 2 * pi), random.uniform(0.35, 0.9)
            joint = _affine(0.6 * cos(angle), 0.6 * sin(angle), angle) if index else _affine()
            shape = _affine(0.8 * length, 0, 0, length, random.uniform(0.15, 0.6)) if index else _affine()
            swing = _Wander([0.8 * agility * bool(index), 0.2 * agility, 0.2 * agility], random)
            self._parts.append((skin, turned, _outline(random), joint, shape, swing))

    def draw(self, canvas: Pixels, pose: Matrix, time: float) -> Box:
        """Paint it by a `pose` from its own units to pixels, and return its tight box."""
        whole = np.zeros(canvas.shape[:2], np.uint8)
        centred = _affine(across=1 / _RADIUS, down=1 / _RADIUS) @ _affine(-_SPRITE / 2, -_SPRITE / 2)
        for skin, turned, mask, joint, shape, swing in self._parts:
            angle, across, down = swing.move_to(time)
            placed = (pose @ joint @ _affine(0, 0, angle, exp(across), exp(down)) @ shape @ centred)[:2]
            # The far side comes into view from one edge, as when an object turns.
            edge = int(_SPRITE * min(1.3 * time, 1))
            sprite = np.dstack([np.hstack([turned[:, :edge], skin[:, edge:]]), mask])
            layer = cv2.warpAffine(sprite, placed, whole.shape[::-1])
            covered = cv2.compare(cv2.extractChannel(layer, 3), np.array([127.0]), cv2.CMP_GT)
            cv2.copyTo(cv2.cvtColor(layer, cv2.COLOR_BGRA2BGR), covered, canvas)
            cv2.bitwise_or(whole, covered, whole)
        return Box(*cv2.boundingRect(whole))


def puppet_clip(
    stills: Sequence[Pixels], frames: int, random: np.random.Generator
) -> Iterator[tuple[Pixels, Box, Region]]:
    """Each frame, the target's box, and where a filter that holds to its body at its first size would be.

    One more frame follows, on which a stranger of that size or larger stands in the target's place.
    """
    agility, pace = random.uniform(0, 1) ** 0.7, random.uniform(0, 1) ** 2
    background = _texture(stills, 2 * _CANVAS, 0.6, random)
    # Real targets share many colours with their surroundings.
    stills = [
        background,
        *(stills[index] for index in random.integers(len(stills), size=random.choice([0, 1, 2, 4]))),
    ]
    target = _Puppet(stills, agility, random)
    others = []
    for _ in range(random.choice([0, 0, 1, 1, 2])):
        other = target if random.random() < 0.25 else _Puppet(stills, agility, random)
        start, end = random.normal(0, 30, (2, 2))
        start *= max(38 / np.hypot(*start), 1)
        others.append(
            (other, start, end, random.uniform(8, 20), random.uniform(0, 7), random.random() < 0.35)
        )
    drift = random.normal(0, 110 * pace, 2)
    size, slim, lean = (
        random.uniform(11, 17),
        exp(random.normal(0, 0.3)),
        random.choice([0, random.uniform(0, 7)]),
    )
    change = _Wander([0.5 * agility, 0.2, 0.25 * agility, 0.07, 4, 4], random)
    gray, blur = random.random() < 0.12, random.choice([0.5, 0.6, 0.9, 1.5])
    noise = random.normal(128, random.uniform(0, 5), (_CANVAS + frames + 1, _CANVAS, 3)).astype(np.uint8)

    for frame in range(frames + 1):
        if frame == frames:
            target, size = _Puppet(stills, agility, random), size * random.choice([1, 1.5, 2, 3])
        time = min(frame / (frames - 1), 1)
        turn, growth, stretch, light, x, y = change.move_to(time)
        view = _affine(-_CANVAS / 2 + drift[0] * time, -_CANVAS / 2 + drift[1] * time)[:2]
        canvas = np.asarray(
            cv2.warpAffine(background, view, (_CANVAS, _CANVAS), borderMode=cv2.BORDER_REFLECT), np.uint8
        )
        middle = _CANVAS / 2
        for in_front in (False, True):
            if in_front:
                across, down = size * exp(growth + stretch) * slim, size * exp(growth - stretch) / slim
                box = target.draw(canvas, _affine(middle + x, middle + y, lean + turn, across, down), time)
            for other, start, end, radius, angle, occludes in others:
                if occludes == in_front:
                    right, lower = middle + start + (end - start) * time
                    other.draw(canvas, _affine(right, lower, angle, radius, radius), 1 - time)
        shown = cv2.addWeighted(
            cv2.GaussianBlur(canvas, (5, 5), blur), exp(light), noise[frame : frame + _CANVAS], 1, -128
        )
        if gray:
            shown = cv2.cvtColor(shown, cv2.COLOR_BGR2GRAY)
        yield np.asarray(shown, np.uint8), box, Region(middle + x, middle + y, exp(growth), exp(growth))
