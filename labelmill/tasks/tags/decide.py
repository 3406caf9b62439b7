"""Which of an image's candidate tags stay: by all the evidence together, or by the paper's rules."""

import math
from functools import partial
from typing import Any, NamedTuple

from labelmill.models.calibration import Logistic
from labelmill.storage.cache import Row
from labelmill.storage.samples import UNDER_THRESHOLD, Sample, Verdict
from labelmill.tasks.deciding import Decider
from labelmill.tasks.staging import Results
from labelmill.tasks.tags.gallery import TagGallery
from labelmill.tasks.tags.method import FLOOR_SHARE, Method
from labelmill.tasks.tags.vocabulary import Vocabulary

NO_REGION = "no region shows it"
OUTLYING = "its regions are unlike the tag's others"
FAILS = "it fails the check on its region"
# An image-text model scores these low even on a portrait, because a caption would say what the person does.
_PEOPLE = {"person", "people", "man", "woman", "child", "boy", "girl", "adult"}
_LEAST_ODDS_OF_PEOPLE = -2.0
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


def tag_decider(method: Method, vocabulary: Vocabulary, *stages: Results | None) -> Decider:
    literal, threshold = method.settings.clean.formulas == "paper", method.settings.decide.threshold
    box_confidence = method.grounder and method.grounder.family.box_confidence
    deciding = partial(decide, Rules(threshold, literal, box_confidence, method.calibration["cleaning"]), vocabulary)
    return Decider(stages, _COLUMNS, deciding, vocabulary.names, {}, threshold, likely=0.0, section=TagGallery())


def decide(rules: Rules, vocabulary: Vocabulary, sample: Sample, row: Row) -> Verdict:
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
        tag: dict[str, Any] = {"name": vocabulary.names[index], "index": index, "score": round(judged.score, 4)}
        box = judged.region and [round(value, 2) for value in judged.region.box]
        if tag["score"] >= rules.threshold and not (rules.literal and rules.threshold and judged.fault):
            verdict.labels.append(tag | {"source": source})
            if judged.region and judged.region.confidence >= (rules.box_confidence or 0):
                verdict.regions.append(tag | {"box": box, "mask": None, "span": None})
        else:
            removed = round(generated.score, 4) >= rules.threshold
            verdict.dropped.append(tag | {"box": box, "reason": judged.fault if removed else UNDER_THRESHOLD})
    verdict.labels.sort(key=lambda label: -label["score"])
    return verdict


def _regions_by_tag(row: Row) -> dict[int, list[_Region]]:
    regions: dict[int, list[_Region]] = {}
    columns = (
        row.get(name) or () for name in ("region_tags", "confidences", "region_odds", "outlier_scores", "corners")
    )
    for tag, confidence, odds, outlier_score, box in zip(*columns):
        regions.setdefault(tag, []).append(_Region(confidence, odds, (outlier_score or 0) > 1, box))
    return regions


def _weighed(odds: float, named: bool, regions: list[_Region], box_confidence: float, weights: Logistic) -> _Judgement:
    """One good region is enough. Without any, the grounder's floor and the whole image stand in."""

    def support(region: _Region) -> float:
        confidence = weights["confidence"] * math.log(region.confidence / box_confidence)
        return confidence + weights["on_region"] * region.odds + weights["outlier"] * region.outlying

    best = max(regions, key=support, default=None)
    total = weights["bias"] + weights["named"] * named + weights["on_image"] * odds
    total += support(best or _Region(FLOOR_SHARE * box_confidence, odds, False, []))
    fault = NO_REGION if best is None or best.confidence < box_confidence else OUTLYING if best.outlying else FAILS
    return _Judgement(_sigmoid(total), best, fault)


def _by_rules(score: float, odds: float, regions: list[_Region]) -> _Judgement:
    if not regions:
        return _Judgement(score, None, None if odds > 0 else NO_REGION)
    best = max(
        regions, key=lambda region: (region.odds > 0 and not region.outlying, region.odds > 0, region.confidence)
    )
    return _Judgement(score, best, FAILS if best.odds <= 0 else OUTLYING if best.outlying else None)


def _sigmoid(odds: float) -> float:
    return (1 + math.tanh(odds / 2)) / 2
