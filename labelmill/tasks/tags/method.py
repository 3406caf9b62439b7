"""Turn the settings into the stages of tag-images. Every model is fetched and checked here."""

from dataclasses import dataclass
from typing import NamedTuple

from labelmill.errors import LabelmillError
from labelmill.models.calibration import Logistic, nearest_calibration
from labelmill.models.grounding.parser import find_parser
from labelmill.models.weights import Weights
from labelmill.settings.tags import TagSettings
from labelmill.storage.saved import SavedModel, open_model
from labelmill.tasks.ground.boxes import FindBoxes
from labelmill.tasks.ground.grounders import Grounder, get_grounder, grounder_model
from labelmill.tasks.planning import make_plan, survey
from labelmill.tasks.run import Run
from labelmill.tasks.tags.generating import ListTags, ParseTags, TagWithBaseline, TagZeroShot
from labelmill.tasks.tags.regions import CheckRegions, ObjectTags
from labelmill.tasks.tags.vocabulary import KINDS, Tag, Vocabulary, read_tags

_REGIONS_PER_TAG = 3
FLOOR_SHARE = 0.2  # of a believed box's confidence: weaker ones are evidence too, down to this


class Stages(NamedTuple):
    tagging: ListTags
    finding: FindBoxes | None
    checking: CheckRegions | None


@dataclass
class Method:
    settings: TagSettings
    given: list[Tag] | None  # the user's own vocabulary, or the baseline's
    parsing: ParseTags | None
    scorer: Weights | None
    baseline: SavedModel | None
    grounder: Grounder | None
    calibration: dict[str, Logistic]

    def stages(self, vocabulary: Vocabulary) -> Stages:
        settings, precision = self.settings, self.settings.run.precision
        baseline = self.baseline and Weights(self.baseline.url, self.baseline.about["id"])
        literal = settings.clean.formulas == "paper"
        # An image-text model is a poor judge of a bare "red" or "hold", unless the user asks it to be one.
        kinds = () if not settings.generate.enabled else KINDS if self.given or literal else KINDS[:2]
        tagging, zero_shot = ListTags(vocabulary), self.calibration["zero-shot"]
        if self.baseline and baseline:
            writes = self.baseline.about["architecture"]["caption_layers"] and settings.generate.enabled
            parsing = (self.parsing or ParseTags(find_parser(settings.vocabulary.parser))) if writes else None
            tagging = TagWithBaseline(vocabulary, baseline, kinds, parsing, precision)
        elif self.scorer:
            tagging = TagZeroShot(vocabulary, self.scorer, zero_shot, kinds, precision)
        if not (self.grounder and self.scorer):
            return Stages(tagging, None, None)
        objects, family = ObjectTags(vocabulary), self.grounder.family
        finding = self.grounder.stage(
            objects, family.box_confidence * (1 if literal else FLOOR_SHARE), _REGIONS_PER_TAG, precision
        )
        crops = literal or not self.scorer.pools_by_attention()
        return Stages(
            tagging,
            finding,
            CheckRegions(
                objects, self.scorer, zero_shot, crops, family.box_confidence, baseline if literal else None, precision
            ),
        )


def models(settings: TagSettings) -> list[str]:
    return [settings.scorer.model, *([grounder_model(settings.clean.grounder)] if settings.clean.enabled else [])]


def plan_tagging(run: Run[TagSettings]) -> Method:
    given, generate = _given_tags(run.settings), run.settings.generate
    baseline = open_model(generate.baseline, "ram") if generate.baseline else None
    found = survey(run, needs="image" if given or baseline else "caption")
    settings, captioned = run.settings, found.samples["captions"].null_count < len(found.samples)
    if not captioned and baseline and not given:
        given = [Tag(name) for name in baseline.about["classes"]]
    if not captioned and not (given and generate.enabled):
        raise LabelmillError(
            f"{run.source} has no captions. Give your tags: vocabulary.file=tags.txt or vocabulary.fixed=dog,cat."
        )
    with run.timed("Get the models"):
        parsing = ParseTags(find_parser(settings.vocabulary.parser)) if captioned else None
        if parsing:
            run.models[parsing.parser.name] = parsing.parser
        if baseline:
            run.models[baseline.url] = Weights(baseline.url, baseline.about["id"])
        scores = settings.clean.enabled or (generate.enabled and not baseline)
        scorer = run.weights(settings.scorer.model).as_scorer() if scores else None
        grounder = get_grounder(run, settings.clean.grounder) if settings.clean.enabled else None
    make_plan(run, found)
    return Method(settings, given, parsing, scorer, baseline, grounder, _calibration(run, scorer, grounder))


def _calibration(run: Run[TagSettings], scorer: Weights | None, grounder: Grounder | None) -> dict[str, Logistic]:
    literal = run.settings.clean.formulas == "paper"
    weighed = [model.name for model in (scorer, None if literal or not grounder else grounder.weights) if model]
    calibration = nearest_calibration(run.flow, weighed)
    sentences = [calibration.basis(weighed)] if weighed else []
    if run.settings.generate.baseline:
        sentences.append("The baseline's tags are scored from its own thresholds.")
    if literal and grounder:
        sentences.append(
            f"Cleaning follows RAM's published rules, on boxes of confidence {grounder.family.box_confidence}."
        )
    run.basis = " ".join(sentences)
    return calibration.weights


def _given_tags(settings: TagSettings) -> list[Tag] | None:
    fixed, file = settings.vocabulary.fixed, settings.vocabulary.file
    if fixed is None and file is None:
        return None
    tags = [*map(Tag, fixed or ()), *(read_tags(file, settings.read.encoding) if file else ())]
    if not tags:
        raise LabelmillError("The list of tags is empty.")
    return tags
