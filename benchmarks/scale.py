"""Plan, run a trivial model over, decide and write 128k and then 1.28M samples: time, and the driver's memory.

python -m benchmarks.scale [COUNT ...]    # 1.28M needs 6 GB in the temporary folder
"""

import json
import os
import sys
import tempfile
from pathlib import Path

from PIL import Image

import labelmill
from benchmarks.measure import measure
from labelmill.storage.dataset.verify import find_faults

CLASSES = 1000


def make_source(folder, count):
    """Each class is one tiny JPEG under many names."""
    for label in range(CLASSES):
        first = Path(folder, f"n{label:08d}", f"n{label:08d}_0.JPEG")
        first.parent.mkdir(parents=True)
        Image.new("RGB", (16, 16), (label % 256, 90, 30)).save(first, "JPEG")
        for number in range(1, count // CLASSES):
            os.link(first, first.with_name(f"n{label:08d}_{number}.JPEG"))


def main(counts):
    for count in counts:
        with tempfile.TemporaryDirectory() as scratch:
            make_source(f"{scratch}/source", count)
            run = measure("-m", "tests.toy", json.dumps({"source": f"{scratch}/source", "output": f"{scratch}/out"}))
            dataset = labelmill.open_dataset(f"{scratch}/out")
            assert len(dataset) == count and not find_faults(dataset)
            per_sample = run.seconds / count * 1e6
            print(f"{count:,}: {run.seconds:.0f} s, {per_sample:.0f} µs each, driver {run.driver_gb:.2f} GB")


if __name__ == "__main__":
    main([int(count) for count in sys.argv[1:]] or [128_000, 1_280_000])
