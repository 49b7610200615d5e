"""A synthetic aerial sequence: a car that only the thermal camera sees in darkness, and only the color
camera on hot asphalt.

Intermediate images have four channels: blue, green, red and thermal.
"""

from typing import Any, Iterator, Sequence, Tuple

import cv2
import numpy as np

from runtime.boxes import Box

PERIOD_FRAMES = 240  # The sequence repeats after this many frames.
_WIDTH, _HEIGHT = 1440, 520  # Of the ground texture, which wraps horizontally.
_CAMERA_AMPLITUDE = 20  # Of the camera's vertical motion.
_START_X = 150
_DARK_RANGE, _HOT_RANGE = (440, 720), (930, 1230)  # Ranges of x on the ground.
_CAR_HEAT = 196
_CAR_LENGTH = 66


def render_sequence(
    frames: int, size: Tuple[int, int] = (640, 480), seed: int = 0
) -> Iterator[Tuple[np.ndarray, np.ndarray, Box]]:
    """Yield a BGR frame, a gray thermal frame and the car's box, ``frames`` times.

    The car is in the dark from about frame 55 to 90 and on hot asphalt from about frame 135 to 175.
    """
    random = np.random.RandomState(seed)
    width, height = size
    scale = height / (_HEIGHT - 2 * _CAMERA_AMPLITUDE)
    period = round(_WIDTH * scale)
    ground = cv2.resize(_render_ground(random), (period, round(_HEIGHT * scale) + 1))
    ground = cv2.copyMakeBorder(ground, 0, 0, 0, width, cv2.BORDER_WRAP)
    color, heat = cv2.cvtColor(ground, cv2.COLOR_BGRA2BGR), cv2.extractChannel(ground, 3)
    noise = random.randint(0, 6, (height + 32, width + 32, 3), np.uint8)
    thermal_noise = cv2.extractChannel(noise, 0)
    car = _render_car((40, 48, 205), _CAR_HEAT)
    for index in range(frames):
        phase = 2 * np.pi * index / PERIOD_FRAMES
        x = _START_X + _WIDTH * index / PERIOD_FRAMES
        left = round(x * scale - width * (0.5 - 0.24 * np.cos(phase)))
        top = round(_CAMERA_AMPLITUDE * scale * (1 + 0.9 * np.sin(3 * phase)))
        view = np.s_[top : top + height, left % period : left % period + width]
        visible, thermal = color[view].copy(), heat[view].copy()
        shaded_car = car * np.array([_compute_illumination(x)] * 3 + [1], np.float32)
        shaded_car[..., 3] += (_CAR_HEAT - shaded_car[..., 3]) * _compute_range_weight(x, _HOT_RANGE)
        center = x * scale - left, (_compute_road_y(x) + 17) * scale - top
        length = _CAR_LENGTH * scale * (1 + 0.1 * np.sin(2 * phase))
        box = _composite_car(shaded_car, center, length, _compute_heading(x), visible, thermal)
        dy, dx = random.randint(32, size=2)
        view = np.s_[dy : dy + height, dx : dx + width]
        yield cv2.add(visible, noise[view]), cv2.add(thermal, thermal_noise[view]), box


def _compute_road_y(x: Any) -> Any:
    phase = 2 * np.pi * x / _WIDTH
    return _HEIGHT / 2 + 46 * np.sin(2 * phase) + 30 * np.sin(phase + 1)


def _compute_heading(x: Any) -> float:
    return float(np.degrees(np.arctan(_compute_road_y(x + 0.5) - _compute_road_y(x - 0.5))))


def _compute_range_weight(x: Any, x_range: Tuple[int, int]) -> Any:
    """Return 1 for ``x`` inside ``x_range``, with a smoothstep to 0 around it."""
    depth = np.clip(np.minimum(x % _WIDTH - x_range[0], x_range[1] - x % _WIDTH) / 80 + 0.7, 0, 1)
    return depth * depth * (3 - 2 * depth)


def _compute_illumination(x: Any) -> Any:
    return 1 - 0.985 * _compute_range_weight(x, _DARK_RANGE)


def _render_ground(random: np.random.RandomState) -> np.ndarray:
    """Render fields, a road, houses, trees and parked cars."""

    def sample_noise(cell: int) -> np.ndarray:
        cells = random.randn(_HEIGHT // cell, _WIDTH // cell).astype(np.float32)
        wrapped = cv2.copyMakeBorder(cells, 0, 0, 2, 2, cv2.BORDER_WRAP)
        smooth = cv2.resize(wrapped, (_WIDTH + 4 * cell, _HEIGHT), interpolation=cv2.INTER_CUBIC)
        return smooth[:, 2 * cell : -2 * cell]

    terrain = np.clip(110 + 50 * sample_noise(80) + 22 * sample_noise(16), 0, 255).astype(np.uint8)
    grass = np.linspace((58, 112, 70, 58), (104, 160, 156, 98), 256).astype(np.uint8)
    ground = cv2.LUT(cv2.merge([terrain] * 4), grass[None])
    xs = np.arange(-12, _WIDTH + 24, 12)

    def draw_road_line(line_xs: np.ndarray, offset: int, fill_color: Sequence[int], thickness: int) -> None:
        line = np.stack([line_xs, _compute_road_y(line_xs) + offset], 1) * 16
        cv2.polylines(ground, [line.astype(np.int32)], False, fill_color, thickness, cv2.LINE_AA, 4)

    draw_road_line(xs, 0, (140, 156, 164, 96), 92)
    draw_road_line(xs, 0, (92, 88, 86, 112), 76)
    for offset in (-34, 34):
        draw_road_line(xs, offset, (200, 204, 204, 102), 1)
    for dash in xs[::3]:
        draw_road_line(np.array([dash, dash + 16]), 0, (150, 210, 224, 100), 2)
    for x in range(60, _WIDTH - 60, 165):
        _draw_house(
            ground, random, x, int(_compute_road_y(x) + random.choice([-1, 1]) * random.randint(115, 150))
        )
    for x, y in random.randint((20, 0), (_WIDTH - 20, _HEIGHT), (120, 2)):
        if abs(y - _compute_road_y(x)) > 72 and ground[y, x, 1] > ground[y, x, 2]:
            _draw_tree(ground, random, int(x), int(y))
    color, heat = cv2.cvtColor(ground, cv2.COLOR_BGRA2BGR), cv2.extractChannel(ground, 3)
    for x, body_color in ((300, (190, 120, 50)), (830, (215, 215, 210)), (1330, (60, 60, 64))):
        center, heading = (x, _compute_road_y(x) - 52), _compute_heading(x) + 180
        _composite_car(_render_car(body_color, 84), center, _CAR_LENGTH, heading, color, heat)

    columns = np.arange(_WIDTH)
    roughness = 1 + 0.045 * sample_noise(2) + 0.025 * sample_noise(6)
    near_road = np.clip(2.3 - np.abs(np.arange(_HEIGHT)[:, None] - _compute_road_y(columns)) / 34, 0.12, 1)
    heat = cv2.GaussianBlur(heat * roughness, (0, 0), 1.1)
    hot_asphalt = _CAR_HEAT + 4 * sample_noise(10) + 0.25 * (heat - 112)
    heat += (hot_asphalt - heat) * _compute_range_weight(columns, _HOT_RANGE) * near_road
    return cv2.convertScaleAbs(
        np.dstack([color * (roughness * _compute_illumination(columns).astype(np.float32))[..., None], heat])
    )


def _draw_house(ground: np.ndarray, random: np.random.RandomState, x: int, y: int) -> None:
    w, h = random.randint(34, 52), random.randint(24, 32)
    roof = np.array([(84, 104, 168, 140), (128, 122, 120, 128), (96, 124, 150, 150)][random.randint(3)])
    cv2.rectangle(ground, (x - w + 7, y - h + 8), (x + w + 7, y + h + 8), (40, 62, 50, 52), -1)
    cv2.rectangle(ground, (x - w, y - h), (x + w, y + h), (roof * 0.72).tolist(), -1)
    slope = np.array(
        [(x - w, y - h), (x + w, y - h), (x + w - h, y), (x - w + h, y), (x - w, y + h)], np.int32
    )
    cv2.fillPoly(ground, [slope], (roof * 1.1).tolist(), cv2.LINE_AA)
    cv2.rectangle(ground, (x + 6, y + 6), (x + 13, y + 13), (150, 150, 160, 215), -1)


def _draw_tree(ground: np.ndarray, random: np.random.RandomState, x: int, y: int) -> None:
    radius = random.randint(11, 21)
    cv2.circle(ground, (x + 6, y + 7), radius, (38, 66, 44, 46), -1, cv2.LINE_AA)
    for dx, dy in random.uniform(-0.65, 0.65, (26, 2)):
        shading = 1 - 0.3 * (dx + dy) + random.uniform(-0.12, 0.12)
        leaf_color = (44 * shading, 98 * shading, 54 * shading, 50 + 22 * shading)
        cv2.circle(
            ground, (int(x + dx * radius), int(y + dy * radius)), radius // 3 + 1, leaf_color, -1, cv2.LINE_AA
        )


def _render_car(body_color: Sequence[int], heat: int) -> np.ndarray:
    """Render a 132x60 top view of a car that faces right, with zeros outside its outline."""
    car = np.zeros((60, 132, 4), np.uint8)

    def fill_symmetric_polygon(half: Sequence[Tuple[int, int]], fill_color: Any, heat_factor: float) -> None:
        outline = [(x, 30 - y) for x, y in half] + [(x, 29 + y) for x, y in reversed(half)]
        cv2.fillPoly(car, [np.array(outline, np.int32)], (*fill_color, min(heat * heat_factor, 255)))

    body, glass = np.array(body_color, float), (58, 46, 38)
    for x in (18, 92):
        fill_symmetric_polygon([(x, 30), (x + 20, 30)], (22, 22, 22), 1.25)
    fill_symmetric_polygon([(0, 14), (3, 23), (12, 27), (112, 27), (126, 22), (131, 10)], body * 0.7, 0.95)
    fill_symmetric_polygon([(3, 13), (6, 20), (14, 23), (111, 23), (124, 18), (128, 8)], body, 1)
    fill_symmetric_polygon([(121, 21), (127, 17), (129, 10), (121, 10)], (215, 240, 245), 1.15)
    fill_symmetric_polygon([(98, 15), (126, 12), (129, 6)], np.minimum(body * 1.12 + 6, 255), 1.28)
    fill_symmetric_polygon([(18, 12), (21, 20), (88, 22), (94, 15), (96, 6)], glass, 0.68)
    fill_symmetric_polygon([(33, 16), (74, 17), (77, 8)], np.minimum(body * 1.15 + 14, 255), 0.92)
    fill_symmetric_polygon([(52, 10), (68, 10)], glass, 0.72)
    for y in (23, 33):
        car[y : y + 4, 4:17, :3] = car[y : y + 4, 97:128, :3] = car[y : y + 4, 34:50, :3] = np.minimum(
            body + 150, 240
        )
    return car.astype(np.float32)


def _composite_car(
    car: np.ndarray,
    center: Sequence[float],
    length: float,
    heading: float,
    color: np.ndarray,
    heat: np.ndarray,
) -> Box:
    """Blend ``car`` into ``color`` and ``heat``, and return its box."""
    rows, columns = car.shape[:2]
    matrix = cv2.getRotationMatrix2D(((columns - 1) / 2, (rows - 1) / 2), -heading, length / columns)
    extent = np.abs(matrix[:, :2]) @ (columns - 4, rows - 4)
    low = np.maximum(np.floor(center - extent / 2 - 3), 0).astype(int)
    area = np.s_[low[1] : low[1] + int(extent[1]) + 8, low[0] : low[0] + int(extent[0]) + 8]
    matrix[:, 2] += np.subtract(center, low) - (columns / 2, rows / 2)
    size = heat[area].shape[::-1]
    outline = (car[..., :3].max(2) > 0).astype(np.float32)
    alpha, foreground = (
        cv2.warpAffine(
            cv2.GaussianBlur(layer, (0, 0), 0.35 * columns / length, borderType=cv2.BORDER_CONSTANT),
            matrix,
            size,
        )
        for layer in (outline, car * outline[..., None])
    )
    color[area] = color[area] * (1 - alpha[..., None]) + foreground[..., :3]
    heat[area] = heat[area] * (1 - alpha) + foreground[..., 3]
    x, y = center - extent / 2
    return float(x), float(y), float(extent[0]), float(extent[1])
