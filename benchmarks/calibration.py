"""Fit relabel-imagenet's calibration for a preset's models, and compare the presets' labels.

    python -m benchmarks.calibration fit DATA DIR --preset gpu    # prints the file for labelmill/models/calibrations
    python -m benchmarks.calibration compare DATA DIR

DATA holds the samples `coco`, `imagenet` and `domains/voc`. DIR keeps the models' results from one command to the next.
"""

import argparse
import csv
import json
import random
from contextlib import ExitStack, nullcontext
from pathlib import Path

import torch
from torch.nn import functional as F

import labelmill
from labelmill.models.relabel.evidence import Evidence
from labelmill.settings.relabel import RelabelSettings
from labelmill.storage.cache import read_rows
from labelmill.storage.plan import read_samples
from labelmill.tasks.cluster.connection import Cluster
from labelmill.tasks.metrics.truth import read_truth
from labelmill.tasks.pipeline.results import result_urls, run_stage
from labelmill.tasks.relabel.fit_labeler import fit_labeler
from labelmill.tasks.relabel.names import NameMasks
from labelmill.tasks.relabel.setup import plan_relabelling
from labelmill.tasks.run import Launch, Run

IGNORED = "person"  # it is on nearly every image of the COCO sample
SUBSET_SIZES = (3, 3, 5, 5, 8, 8, 14)
RIDGE = 0.5


def write_table(path, labels):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *labels.items()])
    return path


def largest_objects(instances):
    """One label per image: the class of its largest object, and "person" only if it has no other."""
    content = json.loads(instances.read_text())
    names = {one["id"]: one["name"] for one in content["categories"]}
    paths = {one["id"]: instances.parent.resolve() / "images" / one["file_name"] for one in content["images"]}
    objects = [(names[one["category_id"]], one["bbox"][2] * one["bbox"][3], one) for one in content["annotations"]]
    objects.sort(key=lambda found: (found[0] != IGNORED, found[1]))
    return {paths[one["image_id"]]: name for name, _, one in objects}


def coco_labels(data):
    with (data / "coco/single_label.csv").open() as file:
        return {data.resolve() / "coco" / row["path"]: row["label"] for row in csv.DictReader(file)}


def some_classes(labels, count, seed):
    chosen = random.Random(seed).sample(sorted(set(labels.values()) - {IGNORED}), count)
    return {path: label for path, label in labels.items() if label in chosen}


def sections(preset, folder):
    """With a work shard for each image, a subset of the classes finds its masks and features in the cache."""
    return {"preset": preset, "run": {"cache": folder / "cache", "shard_size": 1}}


def gather(source, truth_path, output, settings, cluster):
    """The run's models; and per image, the evidence on its masks [R, C, inputs] and which classes it has [C]."""
    with ExitStack() as cleanup:
        settings = RelabelSettings.parse({"source": source, "output": output, **settings})
        run = Run("relabel-imagenet", settings, Launch(cluster), lambda *_: nullcontext(lambda count: None), cleanup)
        method = plan_relabelling(run)
        regions = run_stage(run, method.regions)
        stages = [regions, *(stage and run_stage(run, stage, regions) for stage in (method.teacher, method.scorer))]
        naming = NameMasks(fit_labeler(run, method, *stages), None)
    naming.load()
    names, images = method.classes.names, []
    truth = read_truth(str(truth_path), names)
    for shard in run.plan.shards:
        rows = read_rows(result_urls(shard, *stages))
        for sample in read_samples(run.plan.url(shard)):
            row, known = rows[sample.id], truth.of(sample.id)
            if row["masks"] and known.present:
                counted = torch.tensor([name != IGNORED for name in names])
                counted[method.classes.index_of(sample)] = False
                present = torch.tensor([name in known.present for name in names])
                images.append((torch.stack(naming.weigh(sample.id, row)[1], 2)[:, counted], present[counted]))
    return [method.regions.features.weights.name, method.scorer.weights.name, run.settings.teacher.model], images


def fit_logistic(images, inputs):
    """Maximum likelihood of each class's presence, going by its best mask. No weight may be negative."""
    most = max(len(evidence) for evidence, _ in images)
    evidence = torch.cat([masks[torch.arange(most) % len(masks)] for masks, _ in images], 1).double()
    present = torch.cat([present for _, present in images]).double()
    used = torch.tensor([name in inputs for name in Evidence._fields])
    roots, bias = (torch.full((count,), 0.4, dtype=torch.double, requires_grad=True) for count in (len(used), 1))
    optimizer = torch.optim.LBFGS([roots, bias], max_iter=300, line_search_fn="strong_wolfe")

    def loss():
        optimizer.zero_grad()
        logits = (evidence @ (roots**2 * used)).amax(0) + bias
        value = F.binary_cross_entropy_with_logits(logits, present, reduction="sum") + RIDGE * (roots**4).sum()
        value.backward()
        return value

    optimizer.step(loss)
    weights = zip([*Evidence._fields, "bias"], torch.cat([roots**2 * used, bias]).tolist())
    return {name: round(weight, 2) for name, weight in weights}


def fit(data, folder, preset):
    coco, settings = coco_labels(data), sections(preset, folder)
    parts = [coco, *(some_classes(coco, count, seed) for seed, count in enumerate(SUBSET_SIZES))]
    with ExitStack() as cleanup:
        cluster, probed = Cluster(None, cleanup), []
        for number, labels in enumerate(parts):
            source, output = write_table(folder / f"coco{number}.csv", labels), folder / f"fit-{preset}-coco{number}"
            probed += gather(source, data / "coco/instances.json", output, settings, cluster)[1]
        output = folder / f"fit-{preset}-imagenet"
        models, taught = gather(data / "imagenet/val", data / "imagenet/real.json", output, settings, cluster)
    weights, alone = {}, [name for name in Evidence._fields if not name.startswith("scorer")]
    for witness, images in (("teacher", taught), ("probe", probed)):
        weights |= {f"{witness}, scorer": fit_logistic(images, Evidence._fields), witness: fit_logistic(images, alone)}
    method = (
        f"python -m benchmarks.calibration fit --preset {preset}. With a teacher: {len(taught)} ImageNet validation "
        f"images against ReaL. With a probe: {len(coco)} COCO images, and {len(SUBSET_SIZES)} subsets of their classes."
    )
    about = {"flow": "relabel-imagenet", "models": models, "fitted_on": "samples of ImageNet and COCO"}
    print(json.dumps(about | {"method": method, "weights": weights}, indent=2))


def compare(data, folder, presets):
    voc_truth = data / "domains/voc/instances.json"
    voc = largest_objects(voc_truth)
    samples = {
        "voc": (write_table(folder / "voc.csv", voc), voc_truth),
        "coco": (write_table(folder / "coco0.csv", coco_labels(data)), data / "coco/instances.json"),
        "imagenet": (data / "imagenet/val", data / "imagenet/real.json"),
    }
    for name, (source, truth) in samples.items():
        for preset in presets:
            output = folder / f"{preset}-{name}"
            labelmill.relabel_imagenet(source, output, **sections(preset, folder))
            found = labelmill.evaluate(output, truth=truth, ignore=[] if name == "imagenet" else [IGNORED]).figures
            figures = ", ".join(f"{key} {found[key]:.3f}" for key in ("precision", "recall", "mAP", "mAP_original"))
            print(f"{name}, {preset}: {found['added']} added of {found['missing']} missing, {figures}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["fit", "compare"])
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--preset")
    given = parser.parse_args()
    if given.command == "fit":
        fit(given.data, given.folder.absolute(), given.preset or "gpu")
    else:
        compare(given.data, given.folder.absolute(), [given.preset] if given.preset else ["cpu", "gpu"])
