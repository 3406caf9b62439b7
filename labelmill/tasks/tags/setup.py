"""Turn the settings into the stages of tag-images. Every model is fetched and checked here."""

from dataclasses import dataclass
from typing import NamedTuple

from labelmill.errors import LabelmillError
from labelmill.models.ground.parser import find_parser
from labelmill.models.shared.calibration import Logistic, nearest_calibration
from labelmill.models.shared.weights import Weights
from labelmill.settings.tags import TagSettings
from labelmill.storage.model_file import SavedModel, open_model
from labelmill.tasks.ground.boxes import FindBoxes
from labelmill.tasks.ground.grounders import ChosenGrounder, get_grounder, grounder_model
from labelmill.tasks.pipeline.plan import make_plan, survey
from labelmill.tasks.run import Run
from labelmill.tasks.tags.generate import ListTags, TagWithBaseline, TagZeroShot
from labelmill.tasks.tags.regions import CheckRegions, ObjectTags
from labelmill.tasks.tags.terms import ParseTags
from labelmill.tasks.tags.vocabulary import KINDS, Tag, Vocabulary, read_tags

_REGIONS_PER_TAG = 3
FLOOR_FRACTION = 0.2  # of a believed box's confidence: weaker ones are evidence too, down to this


class TagStages(NamedTuple):
    tagging: ListTags
    finding: FindBoxes | None
    checking: CheckRegions | None


@dataclass
class TagSetup:
    settings: TagSettings
    listed_tags: list[Tag] | None  # the user's own vocabulary, or the baseline's
    parsing: ParseTags | None
    scorer: Weights | None
    baseline: SavedModel | None
    grounder: ChosenGrounder | None
    calibration: dict[str, Logistic]

    def stages(self, vocabulary: Vocabulary) -> TagStages:
        settings, precision = self.settings, self.settings.run.precision
        baseline = self.baseline and Weights(self.baseline.url, self.baseline.metadata["id"])
        literal = settings.clean.formulas == "paper"
        # An image-text model is a poor judge of a bare "red" or "hold", unless the user asks it to be one.
        kinds = () if not settings.generate.enabled else KINDS if self.listed_tags or literal else KINDS[:2]
        tagging, zero_shot = ListTags(vocabulary), self.calibration["zero-shot"]
        if self.baseline and baseline:
            writes = self.baseline.metadata["architecture"]["caption_layers"] and settings.generate.enabled
            parsing = (self.parsing or ParseTags(find_parser(settings.vocabulary.parser))) if writes else None
            tagging = TagWithBaseline(vocabulary, baseline, kinds, parsing, precision)
        elif self.scorer:
            tagging = TagZeroShot(vocabulary, self.scorer, zero_shot, kinds, precision)
        if not (self.grounder and self.scorer):
            return TagStages(tagging, None, None)
        objects, family = ObjectTags(vocabulary), self.grounder.family
        floor = family.box_confidence * (1 if literal else FLOOR_FRACTION)
        finding = self.grounder.stage(objects, floor, _REGIONS_PER_TAG, precision)
        crops = literal or not self.scorer.pools_by_attention()
        judge = baseline if literal else None
        checking = CheckRegions(objects, self.scorer, zero_shot, crops, family.box_confidence, judge, precision)
        return TagStages(tagging, finding, checking)


def models(settings: TagSettings) -> list[str]:
    return [settings.scorer.model, *([grounder_model(settings.clean.grounder)] if settings.clean.enabled else [])]


def plan_tagging(run: Run[TagSettings]) -> TagSetup:
    listed_tags, generate = _listed_tags(run.settings), run.settings.generate
    baseline = open_model(generate.baseline, "ram") if generate.baseline else None
    found = survey(run, needs="image" if listed_tags or baseline else "caption")
    settings, captioned = run.settings, found.samples["captions"].null_count < len(found.samples)
    if not captioned and baseline and not listed_tags:
        listed_tags = [Tag(name) for name in baseline.metadata["classes"]]
    if not captioned and not (listed_tags and generate.enabled):
        advice = "Give your tags: vocabulary.file=tags.txt or vocabulary.fixed=dog,cat."
        raise LabelmillError(f"{run.source} has no captions. {advice}")
    with run.timed("Get the models"):
        parsing = ParseTags(find_parser(settings.vocabulary.parser)) if captioned else None
        if parsing:
            run.models[parsing.parser.name] = parsing.parser
        if baseline:
            run.models[baseline.url] = Weights(baseline.url, baseline.metadata["id"])
        scores = settings.clean.enabled or (generate.enabled and not baseline)
        scorer = run.weights(settings.scorer.model).as_scorer() if scores else None
        grounder = get_grounder(run, settings.clean.grounder) if settings.clean.enabled else None
    make_plan(run, found)
    return TagSetup(settings, listed_tags, parsing, scorer, baseline, grounder, _calibration(run, scorer, grounder))


def _calibration(run: Run[TagSettings], scorer: Weights | None, grounder: ChosenGrounder | None) -> dict[str, Logistic]:
    literal = run.settings.clean.formulas == "paper"
    weighed = [model.name for model in (scorer, None if literal or not grounder else grounder.weights) if model]
    calibration = nearest_calibration(run.flow, weighed)
    sentences = [calibration.basis(weighed)] if weighed else []
    if run.settings.generate.baseline:
        sentences.append("The baseline's tags are scored from its own thresholds.")
    if literal and grounder:
        confidence = grounder.family.box_confidence
        sentences.append(f"Cleaning follows RAM's published rules, on boxes of confidence {confidence}.")
    run.basis = " ".join(sentences)
    return calibration.weights


def _listed_tags(settings: TagSettings) -> list[Tag] | None:
    fixed, file = settings.vocabulary.fixed, settings.vocabulary.file
    if fixed is None and file is None:
        return None
    tags = [*map(Tag, fixed or ()), *(read_tags(file, settings.read.encoding) if file else ())]
    if not tags:
        raise LabelmillError("The list of tags is empty.")
    return tags
