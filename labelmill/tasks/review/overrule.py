"""Put what a person has said in the place of what the models say."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from labelmill.storage.answers import Answer, AnsweredImage
from labelmill.storage.boxes import iou
from labelmill.storage.dataset.records import GIVEN, Record, Verdict

WRONG = "a person marked it as wrong"
REPLACED = "a person's box replaces it"
FINISHED = "a person labelled the whole image"
NOTHING_LEFT = "a person has left none of its boxes"
# Another model's box counts as the one that the person saw from these overlaps.
_SAME_OBJECT_IOU, _SAME_BOX_IOU, _SAME_MASK_IOU = 0.5, 0.7, 0.9


class Overruling:
    """One sample's verdict, as a person's answers change it. `indices` has the classes that may be kept."""

    def __init__(self, verdict: Verdict, indices: Mapping[str, int], per_box: bool, listed: bool) -> None:
        self._models, self._indices, self._per_box, self._listed = verdict, indices, per_box, listed
        self._verdict = replace(verdict, dropped=[*verdict.dropped], fields={**verdict.fields})

    def by(self, said: AnsweredImage) -> Verdict:
        verdict, is_example = self._verdict, self._models.fields.get("example", False)
        finished = said.boxes is not None and not is_example
        if finished:
            self._finish(said)
        for answer in said.answers:
            if answer.box is None:
                self._judge_label(answer)
            elif not (finished or is_example):
                self._judge_box(answer, answer.box)
        if said.original and said.original in self._indices:
            self._set_original(said.original)
        if self._per_box:
            self._follow_the_regions(surely_complete=finished and self._indices.keys() <= set(said.classes or ()))
        return verdict

    def _finish(self, said: AnsweredImage) -> None:
        verdict = self._verdict
        unboxed = self._drop(lambda region: said.classes is None or region["name"] in said.classes, FINISHED)
        verdict.labels = [one for one in verdict.labels if one["source"] == "original" or one["name"] not in unboxed]
        for drawn in reversed(said.boxes or ()):
            self._add_region(drawn.name, drawn.box)
            self._add_label(drawn.name)
        verdict.fields["example"] = True

    def _judge_label(self, answer: Answer) -> None:
        verdict = self._verdict
        if answer.right:
            self._add_label(answer.name)
        elif found := [one for one in verdict.labels if one["name"] == answer.name and one["source"] not in GIVEN]:
            verdict.labels = [one for one in verdict.labels if one not in found]
            if not self._drop(lambda region: region["name"] == answer.name, WRONG):
                verdict.dropped.append(found[0] | {"box": None, "reason": WRONG})

    def _judge_box(self, answer: Answer, box: tuple[float, ...]) -> None:
        def is_meant(region: Record) -> bool:
            overlap = iou(region["box"], box)
            if region["name"] == answer.name:
                return overlap >= (_SAME_OBJECT_IOU if answer.right else _SAME_BOX_IOU)
            # Two phrases may share an object, and two classes of a list may not.
            return answer.right and self._listed and overlap >= _SAME_BOX_IOU

        self._drop(is_meant, REPLACED if answer.right else WRONG)
        if answer.right:
            self._add_region(answer.name, box)

    def _set_original(self, name: str) -> None:
        verdict = self._verdict
        wrong = [one["name"] for one in verdict.labels if one["source"] == "original" and one["name"] != name]
        self._drop(lambda region: region["name"] in wrong, WRONG)
        verdict.labels = [self._human(name), *(one for one in verdict.labels if one["name"] not in (name, *wrong))]
        verdict.fields |= {"suspicion": 0.0, "likelier_label": None}

    def _follow_the_regions(self, surely_complete: bool) -> None:
        verdict, labels = self._verdict, dict[str, Record]()
        for region in verdict.regions:
            source = "human" if region.get("source") == "human" else "region"
            labels.setdefault(
                region["name"], {key: region[key] for key in ("name", "index", "score")} | {"source": source}
            )
        verdict.labels = list(labels.values())
        if verdict.regions or surely_complete:
            verdict.reason = None
        elif self._models.regions:
            verdict.reason = NOTHING_LEFT

    def _drop(self, is_meant: Callable[[Record], bool], reason: str) -> set[str]:
        """Drop the models' regions that are meant, and return their names."""
        verdict = self._verdict
        meant = [one for one in verdict.regions if one.get("source") != "human" and is_meant(one)]
        verdict.regions = [one for one in verdict.regions if one not in meant]
        verdict.dropped += [one | {"mask": None, "reason": reason} for one in meant]
        return {one["name"] for one in meant}

    def _human(self, name: str) -> Record:
        return {"name": name, "index": self._indices[name], "score": 1.0, "source": "human"}

    def _add_label(self, name: str) -> None:
        """An original label stays as it is, and stays first."""
        labels = self._verdict.labels
        originals = [one for one in labels if one["source"] == "original"]
        if name in self._indices and all(one["name"] != name for one in originals):
            others = [one for one in labels if one["source"] != "original" and one["name"] != name]
            self._verdict.labels = [*originals, self._human(name), *others]

    def _add_region(self, name: str, box: tuple[float, ...]) -> None:
        """It gets the span of its phrase, and the mask of a model's region that the person has left in place."""
        if name not in self._indices:
            return
        same = [one for one in (*self._models.regions, *self._models.dropped) if one["name"] == name]
        span = next((one.get("span") for one in same), None)
        mask = next((one["mask"] for one in same if one.get("mask") and iou(one["box"], box) >= _SAME_MASK_IOU), None)
        region = self._human(name) | {"box": list(box), "mask": mask, "span": span}
        self._verdict.regions = [region, *self._verdict.regions]
