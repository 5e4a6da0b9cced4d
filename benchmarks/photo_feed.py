"""Feeding photos to a model: the first epoch, a later one, and decoding them all in each.

    python benchmarks/photo_feed.py [PHOTOS...]

The photos are generated JPEGs of 500×375, a usual size in ImageNet. No model runs. Linux only.
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import torch
from datasets import Dataset, Features
from datasets import Image as ImageFeature
from measuring import print_table
from PIL import Image
from torchvision.transforms import CenterCrop, Compose, PILToTensor, Resize

from hard_bench.catalog import TASKS
from hard_bench.cores import share_of_cores
from hard_bench.kinds import image_examples

BATCH, DISTINCT = 32, 50
FORM = TASKS["imagenet"].image


def write_photos(folder: Path) -> list[str]:
    rng, paths = np.random.default_rng(0), [str(folder / f"{at}.jpg") for at in range(DISTINCT)]
    for path in paths:
        shapes = Image.fromarray(rng.integers(40, 216, (12, 16, 3), dtype=np.uint8))
        grainy = np.asarray(shapes.resize((500, 375))) + rng.integers(-16, 17, (375, 500, 1))
        Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(path, quality=93)
    return paths


def epoch(encoded: image_examples.ImageExamples, seed: int) -> tuple[str, int]:
    """Milliseconds a photo, and the most memory in use after a batch."""
    order, process = np.random.default_rng(seed).permutation(len(encoded.lengths)), psutil.Process()
    cpu, wall, most = time.process_time(), time.perf_counter(), 0
    for rows in np.split(order, range(BATCH, len(order), BATCH)):
        encoded.batch(rows)
        most = max(most, process.memory_info().rss)
    spent = np.array([time.process_time() - cpu, time.perf_counter() - wall]) * 1000 / len(order)
    return "{:.2f} ({:.2f})".format(*spent), most


def temporary_bytes() -> int:
    """The size of this process's open files that have no name."""
    files = [path.stat() for path in Path("/proc/self/fd").iterdir() if path.is_file()]
    return sum(file.st_size for file in files if file.st_nlink == 0)


def measure(paths: list[str], count: int) -> list[object]:
    cells = [{"bytes": None, "path": paths[row % DISTINCT]} for row in range(count)]
    rows = Dataset.from_dict({"image": cells}, Features({"image": ImageFeature()}))
    fit = Compose([Resize(FORM.resize), CenterCrop(FORM.size), PILToTensor()])
    mean, std = (255 * torch.tensor(values).view(3, 1, 1) for values in (FORM.mean, FORM.std))
    plain = image_examples.transformed_images(
        rows, "image", lambda image: (fit(image) - mean) / std
    )
    always, _ = epoch(plain, 0)
    before, kept = temporary_bytes(), image_examples.formatted_images(rows, "image", FORM)
    (first, early), (later, late) = epoch(kept, 0), epoch(kept, 1)
    some = np.arange(min(count, BATCH))
    assert torch.equal(kept.pixel_values(some), plain.pixel_values(some))
    disk = temporary_bytes() - before
    return [f"{count:,}", always, first, later, round(disk / 1e6), round(max(early, late) / 1e6)]


def main(counts: list[int]) -> None:
    torch.set_num_threads(1)
    # So that few photos take the path of many.
    image_examples.MOST_DECODED_BYTES = 0
    with tempfile.TemporaryDirectory() as folder:
        paths = write_photos(Path(folder))
        size = sum(Path(path).stat().st_size for path in paths) / DISTINCT
        print(f"Photos of {size / 1000:.0f} kB, {share_of_cores()} decoding thread(s)")
        print("Milliseconds a photo, in CPU time (and by the clock)")
        columns = [
            "Photos",
            "Always decoding",
            "First epoch",
            "Later epoch",
            "Disk MB",
            "Memory MB",
        ]
        print_table(columns, map(partial(measure, paths), counts))


if __name__ == "__main__":
    main([int(count) for count in sys.argv[1:]] or [200, 2000])
