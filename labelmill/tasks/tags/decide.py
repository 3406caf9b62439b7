"""Which of an image's candidate tags stay: by all the evidence together, or by the paper's rules."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from labelmill.models.shared.calibration import Logistic
from labelmill.storage.cache import Row
from labelmill.storage.dataset.records import UNDER_THRESHOLD, Record, Verdict
from labelmill.storage.samples import Sample
from labelmill.tasks.pipeline.decide import Decider
from labelmill.tasks.pipeline.results import Results
from labelmill.tasks.review.calibration import UNCHANGED, Curve
from labelmill.tasks.tags.report import TagSteps
from labelmill.tasks.tags.setup import FLOOR_FRACTION, TagSetup
from labelmill.tasks.tags.vocabulary import Vocabulary

NO_REGION = "no region shows it"
OUTLYING = "its regions are unlike the tag's others"
FAILS = "it fails the check on its region"
# An image-text model scores these low even on a portrait, because a caption would say what the person does.
_PEOPLE = {"person", "people", "man", "woman", "child", "boy", "girl", "adult"}
_LEAST_ODDS_OF_PEOPLE = -2.0
_FIELDS = [("caption_tags", pa.list_(pa.list_(pa.int32())))]
_COLUMNS = ["caption_tags", "new_caption", "candidates", "odds", "corners", "confidences"]
_COLUMNS += ["region_tags", "region_odds", "outlier_scores"]


class Rules(NamedTuple):
    threshold: float
    literal: bool
    box_confidence: float | None  # the grounder's confidence from which a box is believed; None without cleaning
    weights: Logistic  # of "the object is in the image"


class _Region(NamedTuple):
    confidence: float
    odds: float
    outlying: bool
    box: list[float]


class _Judgement(NamedTuple):
    score: float
    region: _Region | None
    fault: str | None  # what cleaning holds against the tag


def tag_decider(setup: TagSetup, vocabulary: Vocabulary, *stages: Results | None) -> Decider:
    literal, threshold = setup.settings.clean.formulas == "paper", setup.settings.decide.threshold
    box_confidence = setup.grounder and setup.grounder.family.box_confidence
    deciding = partial(decide, Rules(threshold, literal, box_confidence, setup.calibration["cleaning"]), vocabulary)
    decider = Decider(stages, _COLUMNS, deciding, vocabulary.names, {}, threshold, label_threshold=0.0)
    listed = vocabulary.names if setup.listed_tags else None
    return replace(decider, section=TagSteps(), fields=_FIELDS, listed=listed, calibrates=not literal)


def decide(rules: Rules, vocabulary: Vocabulary, sample: Sample, row: Row, curve: Curve = UNCHANGED) -> Verdict:
    captions, parsed = sample.captions or [], row["caption_tags"]
    sources = {index: "generated caption" for some in parsed[len(captions) :] for index in some}
    sources |= {index: "caption" for some in parsed[: len(captions)] for index in some}
    written = [row["new_caption"]] if row["new_caption"] else []
    verdict, regions = Verdict(fields={"captions": [*captions, *written], "caption_tags": parsed}), _regions_by_tag(row)
    for index, odds in zip(row["candidates"], row["odds"]):
        source = sources.get(index, "generated")
        believed = source == "caption" or (source != "generated" and rules.literal)
        generated = judged = _Judgement(1.0 if believed else _sigmoid(odds), None, None)
        if rules.box_confidence is not None and vocabulary.tags[index].kind == "object":
            own = regions.get(index, [])
            if rules.literal:
                judged = _by_rules(generated.score, odds, own)
            else:
                least = _LEAST_ODDS_OF_PEOPLE if believed and vocabulary.names[index] in _PEOPLE else -math.inf
                own = [region._replace(odds=max(region.odds, least)) for region in own]
                judged = _weighed(max(odds, least), believed, own, rules.box_confidence, rules.weights)
        tag: Record = {"name": vocabulary.names[index], "index": index, "score": round(curve(judged.score), 4)}
        box = judged.region and [round(value, 2) for value in judged.region.box]
        if tag["score"] >= rules.threshold and not (rules.literal and rules.threshold and judged.fault):
            verdict.labels.append(tag | {"source": source})
            if judged.region and judged.region.confidence >= (rules.box_confidence or 0):
                verdict.regions.append(tag | {"box": box, "mask": None, "span": None})
        else:
            removed = round(curve(generated.score), 4) >= rules.threshold
            verdict.dropped.append(tag | {"box": box, "reason": judged.fault if removed else UNDER_THRESHOLD})
    verdict.labels.sort(key=lambda label: -label["score"])
    return verdict


def _regions_by_tag(row: Row) -> dict[int, list[_Region]]:
    regions: dict[int, list[_Region]] = {}
    names = ("region_tags", "confidences", "region_odds", "outlier_scores", "corners")
    columns = (row.get(name) or () for name in names)
    for tag, confidence, odds, outlier_score, box in zip(*columns):
        regions.setdefault(tag, []).append(_Region(confidence, odds, (outlier_score or 0) > 1, box))
    return regions


def _weighed(odds: float, named: bool, regions: list[_Region], box_confidence: float, weights: Logistic) -> _Judgement:
    """Score a tag by its best region. Without any, the grounder's floor and the whole image stand in for one."""

    def support(region: _Region) -> float:
        confidence = weights["confidence"] * math.log(region.confidence / box_confidence)
        return confidence + weights["on_region"] * region.odds + weights["outlier"] * region.outlying

    best = max(regions, key=support, default=None)
    total = weights["bias"] + weights["named"] * named + weights["on_image"] * odds
    total += support(best or _Region(FLOOR_FRACTION * box_confidence, odds, False, []))
    fault = NO_REGION if best is None or best.confidence < box_confidence else OUTLYING if best.outlying else FAILS
    return _Judgement(_sigmoid(total), best, fault)


def _by_rules(score: float, odds: float, regions: list[_Region]) -> _Judgement:
    if not regions:
        return _Judgement(score, None, None if odds > 0 else NO_REGION)
    best = max(regions, key=lambda one: (one.odds > 0 and not one.outlying, one.odds > 0, one.confidence))
    return _Judgement(score, best, FAILS if best.odds <= 0 else OUTLYING if best.outlying else None)


def _sigmoid(odds: float) -> float:
    return (1 + math.tanh(odds / 2)) / 2
