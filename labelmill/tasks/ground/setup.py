"""Turn the settings into the stages of ground-captions. Every model is fetched and checked here."""

from dataclasses import dataclass

from labelmill.errors import LabelmillError
from labelmill.models.ground.parser import find_parser
from labelmill.models.shared.weights import Weights
from labelmill.settings.ground import BoxDecideSettings, BoxScorerSettings, GrounderSettings, GroundSettings
from labelmill.storage import files
from labelmill.storage.cache import read_rows
from labelmill.storage.plan import WorkShard, read_samples
from labelmill.tasks.ground.boxes import FindBoxes
from labelmill.tasks.ground.grounders import DINO, OWL, ChosenGrounder, get_grounder, grounder_model
from labelmill.tasks.ground.objects.class_list import ListedClass, read_class_list
from labelmill.tasks.ground.objects.saved import SAVED_RUN
from labelmill.tasks.ground.objects.setup import ObjectSetup, plan_objects
from labelmill.tasks.ground.phrases import ParseCaptions, Queries
from labelmill.tasks.ground.scores import ScoreBoxes
from labelmill.tasks.pipeline.classes import classes_of
from labelmill.tasks.pipeline.plan import Survey, make_plan, survey
from labelmill.tasks.pipeline.results import Results, result_urls
from labelmill.tasks.run import Run

_PER_PHRASE = 30


@dataclass
class GroundSetup:
    queries: Queries
    parsing: ParseCaptions | None
    finding: FindBoxes
    scoring: ScoreBoxes
    decide: BoxDecideSettings  # with the detector's defaults filled in


def models(settings: GroundSettings) -> list[str]:
    return [grounder_model(settings.grounder.model), settings.scorer.model, settings.features.model]


def plan_grounding(run: Run[GroundSettings]) -> GroundSetup | ObjectSetup:
    listed, from_labels, examples = read_class_list(run), run.settings.phrases.from_labels, run.settings.examples.path
    if (listed or examples) and from_labels:
        raise LabelmillError(
            f"Give either {'a fixed list of phrases' if listed else 'examples'} or phrases.from_labels, not both."
        )
    if run.settings.decide.precision and not examples:
        raise LabelmillError("decide.precision needs examples.path: without labels, the precision is unknown.")
    if run.settings.decide.precision and run.settings.decide.threshold is not None:
        raise LabelmillError("Give either decide.precision or decide.threshold, not both.")
    found = survey(run, needs="image" if listed or examples else "label" if from_labels else "caption")
    if (listed or examples) and not run.settings.decide.formulas:
        return plan_objects(run, found, listed)
    if examples:
        raise LabelmillError("Examples do not work with decide.formulas, which the `paper` preset also sets.")
    if any(one != ListedClass.named(one.name) for one in listed or ()):
        run.note("With decide.formulas, only the list's names are used: not its prompts, thresholds or decoys.")
    return _plan_phrases(run, found, [one.name for one in listed] if listed else None)


def _plan_phrases(run: Run[GroundSettings], found: Survey, fixed: list[str] | None) -> GroundSetup:
    settings, from_labels = run.settings, run.settings.phrases.from_labels
    classes = classes_of(found.labels) if from_labels else None
    renamed = {label: name for label, name in zip(classes.labels, classes.names) if label != name} if classes else None
    queries = Queries(fixed, renamed)
    if queries.from_captions and found.samples["captions"].null_count == len(found.samples):
        advice = "Say what to look for: phrases.fixed=dog,cat or phrases.from_labels=true."
        raise LabelmillError(f"{run.source} has no captions. {advice}")
    with run.timed("Get the models"):
        parsing = None
        if queries.from_captions:
            parsing = ParseCaptions(find_parser(settings.phrases.parser), settings.phrases.every_caption)
            run.models[parsing.parser.name] = parsing.parser
        grounder, scorer = get_grounder(run, settings.grounder.model), run.weights(settings.scorer.model).as_scorer()
    make_plan(run, found)
    files.remove(f"{run.output}/{SAVED_RUN}")  # of an earlier run with a class list
    family = grounder.family
    floor = family.floor if settings.grounder.floor is None else settings.grounder.floor
    formulas = settings.decide.formulas or family.formulas
    defaults = {"formulas": formulas, "threshold": family.threshold(formulas), "relative": family.relative}
    unset = {name: value for name, value in defaults.items() if getattr(settings.decide, name) is None}
    run.fitted |= unset | {"floor": floor}
    decide = settings.decide.model_copy(update=unset)
    run.basis = _basis(grounder, scorer, decide)
    return GroundSetup(
        queries,
        parsing,
        grounder.stage(queries, floor, settings.grounder.per_phrase or _PER_PHRASE, settings.run.precision),
        ScoreBoxes(queries, scorer, settings.scorer.crops or not scorer.pools_by_attention(), settings.run.precision),
        decide,
    )


def _basis(grounder: ChosenGrounder, scorer: Weights, decide: BoxDecideSettings) -> str:
    """What the threshold rests on."""
    names = [grounder.weights.name, scorer.name]
    if decide.formulas == "paper":
        return "Scores follow YOLO-World's published formulas. Its authors' thresholds are both 0.3."
    if grounder.family is DINO and decide.formulas == "confidence" and not decide.relative:
        origin = "its authors' published operating point, which labelmill has not measured"
        return f"Scores are Grounding DINO's own confidences. The default threshold, {DINO.confidence}, is {origin}."
    if names == [GrounderSettings().model, BoxScorerSettings().model] and decide.formulas == OWL.formulas:
        return "The default threshold is a calibration that was measured for these models, on a sample of COCO."
    return f"The threshold is not calibrated for {' and '.join(names)}. Check it with `labelmill evaluate`."


def collect_phrases(run: Run[GroundSettings], queries: Queries, parsed: Results | None) -> list[str]:
    """The dataset's classes: every phrase that is looked for. Those of an earlier run keep their indices."""
    if queries.fixed:
        return queries.fixed

    def phrases_of(shard: WorkShard) -> list[str]:
        rows = read_rows(result_urls(shard, parsed))
        samples = read_samples(run.plan.url(shard))
        return [phrase["text"] for sample in samples for phrase in queries.of(sample, rows.get(sample.id, {}))]

    known = dict.fromkeys(run.published.index["classes"] if run.published.index else ())
    with run.timed("Collect the phrases") as timing:
        for phrases in files.prefetch_map(phrases_of, run.plan.shards, files.concurrency(run.cache)):
            known |= dict.fromkeys(phrases)
        timing.computed = run.plan.count
    return list(known)
