"""tag-images on COCO: captions that lie, the paper's rules, the cost of a quick pass, and the whole loop's ablation.

python -m benchmarks.tags absent | rules | people | quick | ablation COCO FOLDER
"""

import json
import random
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import labelmill
from benchmarks.ground import write_table
from benchmarks.measure import coco_part
from benchmarks.timing import race
from labelmill.models.shared.calibration import nearest_calibration
from labelmill.models.shared.device import choose_placement
from labelmill.models.shared.scorer import Scorer
from labelmill.models.shared.weights import fetch_weights
from labelmill.storage.cache import read_rows
from labelmill.storage.dataset.records import UNDER_THRESHOLD
from labelmill.storage.images import square
from labelmill.storage.model_file import open_model
from labelmill.storage.samples import Sample
from labelmill.tasks.evaluate.runs import evaluate_run
from labelmill.tasks.metrics.figures import EvaluationRequest
from labelmill.tasks.metrics.names import read_instances, words_of
from labelmill.tasks.metrics.rankings import mean_ap
from labelmill.tasks.tags.decide import Rules, decide
from labelmill.tasks.tags.vocabulary import Vocabulary, read_tags

FITTED, TRAINED = 700, 1100  # cleaning was calibrated on the first 700 images
WEIGHTS = nearest_calibration("tag-images", []).weights
COCO, FOLDER = map(Path, sys.argv[2:4])
INSTANCES, ALIASES = str(COCO / "instances.json"), str(COCO / "aliases.json")
TRUTH, NAME_OF = read_instances(EvaluationRequest(INSTANCES, aliases=ALIASES))
PRESENT = {image.file_name: {TRUTH.category(one) for one in image.annotations} for image in TRUTH.images}


def captions(name, start, stop):
    return coco_part(COCO / "captions.json", FOLDER / name, start, stop, first_caption=True)


def quality(dataset):
    figures = labelmill.evaluate(dataset, INSTANCES, aliases=ALIASES, ignore=["person"]).figures
    return ", ".join(f"{name} {figures[name]:.3f}" for name in ("precision", "recall", "mAP"))


def absent():
    """The absent object is drawn as often as its class occurs, so it is usually a plausible one."""
    source, draw, lies = captions("lies.json", FITTED, FITTED + 300), random.Random(0), {}
    content, pool = (
        json.loads(source.read_text()),
        sorted(name for some in PRESENT.values() for name in some - {"person"}),
    )
    files = {image["id"]: image["file_name"] for image in content["images"]}
    for one in content["annotations"][::4]:
        name = files[one["image_id"]]
        lies[name] = draw.choice([other for other in pool if other not in PRESENT[name]])
        one["caption"] = f"{one['caption'].strip(' .')}, next to a {lies[name]}."
    source.write_text(json.dumps(content))
    dataset, removed, kept = labelmill.open_dataset(labelmill.tag_images(source, FOLDER / "lies").output), [], []
    for row in dataset.annotations():
        final = {NAME_OF(words_of(label["name"])) for label in row["labels"]}
        named = {NAME_OF(words_of(dataset.classes[index])) for index in row["caption_tags"][0]} - {"person"}
        removed += [lies[row["id"]] not in final] if row["id"] in lies else []
        kept += [name in final for name in named & PRESENT[row["id"]]]
    print(f"Removed {np.mean(removed):.1%} of {len(removed)} lies; kept {np.mean(kept):.1%} of {len(kept)} truths")


def people():
    """Captions that name people: COCO's own, which `rules` has tagged, and lies about ImageNet's wild animals."""
    folders, draw = sorted((COCO.parent / "imagenet/train").iterdir()), random.Random(0)
    animals = draw.sample([path for folder in folders[7:147] + folders[300:327] for path in folder.iterdir()], 100)
    lies = [(path.absolute(), f"a {draw.choice(['person', 'man', 'woman', 'girl'])} outside") for path in animals]
    labelmill.tag_images(write_table(FOLDER / "animals.csv", lies), FOLDER / "animals")
    for name in ("tags", "animals"):
        dataset = labelmill.open_dataset(FOLDER / name)
        kept = [
            index in [label["index"] for label in row["labels"]]
            for row in dataset.annotations()
            for index in row["caption_tags"][0]
            if NAME_OF(words_of(dataset.classes[index])) == "person"
        ]
        print(f"{name}: kept {np.mean(kept):.1%} of the {len(kept)} people that captions name")


def rules():
    """What each of the paper's rules would remove, on the regions and scores that the default run stored."""
    summary = labelmill.tag_images(captions("captions.json", FITTED, None), FOLDER / "tags")
    print(f"{quality(summary.output)}; {summary.seconds / summary.samples:.2f} s per image")
    stages = ("tags", "boxes", "tag-regions", "outliers")
    rows = read_rows([str(path) for stage in stages for path in Path(summary.output, "cache", stage).iterdir()])
    vocabulary, counts = Vocabulary(read_tags(f"{summary.output}/vocabulary.csv", "utf-8")), Counter()
    for name, row in rows.items():
        believed = [tag if sure >= 0.1 else -1 for tag, sure in zip(row["region_tags"] or (), row["confidences"] or ())]
        for title, literal, seen in (("paper", True, row | {"region_tags": believed}), ("default", False, row)):
            for tag in decide(
                Rules(0.7, literal, 0.1, WEIGHTS["cleaning"]), vocabulary, Sample(name, captions=[""]), seen
            ).dropped:
                if tag["reason"] != UNDER_THRESHOLD and (own := NAME_OF(words_of(tag["name"]))) not in (None, "person"):
                    counts[title, tag["reason"], "right" if own in PRESENT[name] else "wrong"] += 1
    print(*(f"{key}: {count}" for key, count in sorted(counts.items())), sep="\n")


def siglip():
    return Scorer(fetch_weights("timm/ViT-B-16-SigLIP"), choose_placement("auto"))


def quick():
    scorer = siglip()
    batch = [square(Image.open(path).convert("RGB"), scorer.size) for path in sorted(COCO.glob("images/*"))[:16]]
    forward = race({"scorer": lambda: scorer.embed_images(batch)}, 5)["scorer"] / len(batch)
    settings = {"clean": {"enabled": False}, "vocabulary": {"file": FOLDER / "tags/vocabulary.csv"}}
    runs = [
        labelmill.tag_images(captions(f"{n}.json", -n, None), FOLDER / f"quick-{n}", **settings) for n in (128, 693)
    ]
    further = (runs[1].seconds - runs[0].seconds) / (runs[1].samples - runs[0].samples)
    print(f"{further * 1000:.1f} ms per further image; the scorer {forward * 1000:.1f} ms; {quality(runs[1].output)}")


def ablation():
    source, loop = captions("train.json", 0, TRAINED), FOLDER / "loop"
    print(*labelmill.bootstrap_ram(source, loop).lines(), sep="\n")
    generating = {
        "generate": {"baseline": loop / "baseline"},
        "clean": {"enabled": False},
        "run": {"cache": loop / "cache"},
    }
    labelmill.train_ram(labelmill.tag_images(source, FOLDER / "generated", **generating).output, FOLDER / "uncleaned")
    held_out = str(coco_part(INSTANCES, FOLDER / "held-out.json", TRAINED, None))
    for tags, run in (("parsed", loop / "baseline"), ("generated", FOLDER / "uncleaned"), ("cleaned", loop)):
        print(
            f"{tags}: {quality(loop / tags)}; the model: {evaluate_run(open_model(str(run)), held_out, ['person'], {})}"
        )

    from labelmill.models.tags.views import embed_views
    from labelmill.models.tags.zero_shot import TagScorer

    names, unseen = [name for name in TRUTH.categories.values() if name != "person"], sorted(PRESENT)[TRAINED:]
    scorer, truths = siglip(), np.array([[name in PRESENT[image] for name in names] for image in unseen])
    views = torch.cat(
        [embed_views(scorer, [square(Image.open(COCO / "images" / one).convert("RGB"), 224)]) for one in unseen]
    )
    plain = views[:, 0] @ scorer.embed_texts([f"a photo of a {name}." for name in names]).T
    ours = TagScorer(scorer, names, WEIGHTS["zero-shot"]).odds(views)
    for title, logits in (("SigLIP zero-shot", plain), ("our zero-shot", ours)):
        print(f"{title}: mAP {mean_ap(logits.double().sigmoid().numpy(), truths):.3f}")


if __name__ == "__main__":
    {"absent": absent, "rules": rules, "people": people, "quick": quick, "ablation": ablation}[sys.argv[1]]()
