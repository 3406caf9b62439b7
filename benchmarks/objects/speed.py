"""The command with a class list: time per further image, the size of its cache, and the time that 30 examples take.

    python -m benchmarks.objects.speed DOMAIN [CHECKOUT]

The baseline grounds the same list as phrases: with `decide.formulas=ranks`, or in a CHECKOUT of labelmill 0.3.0.
"""

import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import labelmill
from benchmarks.measure import coco_part, measure
from labelmill.environment import environment

SMALL, LARGE, EXAMPLES = 8, 72, 30


def main(domain, checkout=None):
    truth, listed = domain / "instances.json", f"phrases.file={domain / 'classes.txt'}"
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)

        def seconds(name, count, *settings):
            source, output = coco_part(truth, scratch / f"{count}.json", 0, count), scratch / f"{name}-{count}"
            options = ("--source", source, "--output", output, "--set", listed, *settings)
            return measure("-m", "labelmill", "ground-captions", *options).seconds

        def per_image(name, *settings):
            seconds(name, 2, *settings)  # embeds the texts, if this machine has not yet
            small, large = (seconds(name, count, *settings) for count in (SMALL, LARGE))
            return (large - small) / (LARGE - SMALL)

        ours = per_image("ours", "grounder.tiles=1")
        with chdir(checkout or "."), environment({"PYTHONPATH": str(Path.cwd())}):
            before = per_image("before", *[] if checkout else ["decide.formulas=ranks"])
        print(f"per further image: as phrases {before:.2f} s, as a class list {ours:.2f} s, {ours / before:.2f} times")
        examples = {"path": coco_part(truth, scratch / "examples.json", LARGE, LARGE + EXAMPLES)}
        taught = labelmill.ground_captions(scratch / f"{SMALL}.json", scratch / "taught", examples=examples)
        fitting = sum(taught.steps[step].seconds for step in ("Learn from the examples", "Fit the scores"))
        print(f"fitting on {EXAMPLES} examples: {fitting:.0f} s")
        for output, count in ((f"ours-{LARGE}", LARGE), ("taught", SMALL)):
            size = sum(path.stat().st_size for path in (scratch / output / "cache").rglob("*.parquet"))
            print(f"cache of {output}: {size / count / 1000:.0f} kB an image")


if __name__ == "__main__":
    main(*(Path(argument).absolute() for argument in sys.argv[1:3]))
