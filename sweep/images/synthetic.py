"""Synthetic images for examples and tests: `python -m sweep.images.synthetic FOLDER`.

They look a little like storms, but they are drawn from a formula and say nothing about real ones.
"""

from typing import Annotated

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from sweep.commands.running import run_command
from sweep.common.errors import InputError
from sweep.common.files import local_path
from sweep.common.flags import MAIN, flag

_NOTICE = "These images and their labels are synthetic. uqsweep drew them from a formula.\n"


def draw(strength: float, size: int, rng: np.random.Generator) -> NDArray[np.uint8]:
    """A noisy spiral, which is wider and has a clearer eye the nearer `strength` is to 1."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, size) + rng.normal(0, 0.04) for _ in "yx"), indexing="ij")
    radius, angle = np.hypot(x, y), np.arctan2(y, x)
    cloud = np.exp(-((radius / (0.3 + 0.5 * strength)) ** 2))
    arms = 0.8 + 0.2 * np.cos(2 * angle + 9 * radius + rng.uniform(0, 2 * np.pi))
    eye = 1 - strength * np.exp(-((radius / 0.12) ** 2))
    brightness = 0.15 + 0.75 * cloud * arms * eye + rng.normal(0, 0.05, radius.shape)
    return (255 * brightness.clip(0, 1)).astype(np.uint8)


def write_synthetic(
    folder: Annotated[str, flag(MAIN)],
    /,
    *,
    storms: Annotated[int, flag(MAIN, "N")] = 30,
    frames: Annotated[int, flag(MAIN, "N")] = 12,
    size: Annotated[int, flag(MAIN, "PIXELS")] = 32,
    seed: Annotated[int, flag(MAIN, "N")] = 0,
) -> None:
    """Write synthetic images, and a labels.csv of `image`, `storm` and `wind`.

    For example:
      python -m sweep.images.synthetic spirals

    Args:
        folder: A new or empty folder.
        storms: The number of sequences.
        frames: The images in each.
        size: Their side, in pixels.
        seed: Seeds the drawing.
    """
    if not (min(storms, frames) >= 1 and storms * frames <= 1_000_000 and 1 <= size <= 4096 and seed >= 0):
        raise InputError("Ask for 1 to 1,000,000 images of 1 to 4,096 pixels, with a seed from 0.")
    root, rng, rows = local_path(folder), np.random.default_rng(seed), []
    if root.is_file() or any(root.glob("*")):
        raise InputError(f"{folder} is in use. Name a new or empty folder.")
    (root / "images").mkdir(parents=True)
    for storm in range(storms):
        strengths = rng.uniform(0.3, 1) * np.sin(np.linspace(0.2, 2.6, frames))
        for frame, strength in enumerate(strengths):
            name = f"images/synthetic_{storm:02}_{frame:02}.png"
            Image.fromarray(draw(strength, size, rng)).save(root / name)
            rows.append((name, f"synthetic_{storm:02}", round(20 + 120 * strength + rng.normal(0, 3), 1)))
    pd.DataFrame(rows, columns=["image", "storm", "wind"]).to_csv(root / "labels.csv", index=False)
    (root / "README.txt").write_text(_NOTICE)


if __name__ == "__main__":
    run_command(write_synthetic, "python -m sweep.images.synthetic")
