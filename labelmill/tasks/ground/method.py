"""Turn the settings into the stages of ground-captions. Every model is fetched and checked here."""

from dataclasses import dataclass

from labelmill.errors import LabelmillError
from labelmill.models.grounding.parser import find_parser
from labelmill.settings.ground import BoxDecideSettings, GroundSettings
from labelmill.storage import files
from labelmill.storage.cache import read_rows
from labelmill.storage.plan import WorkShard, read_samples
from labelmill.storage.sources.class_names import read_lines
from labelmill.tasks.classes import classes_of
from labelmill.tasks.ground.boxes import FindBoxes, ScoreBoxes
from labelmill.tasks.ground.grounders import get_grounder, grounder_model
from labelmill.tasks.ground.phrases import ParseCaptions, Queries
from labelmill.tasks.planning import make_plan, survey
from labelmill.tasks.run import Run
from labelmill.tasks.staging import Results, result_urls


@dataclass
class Method:
    queries: Queries
    parsing: ParseCaptions | None
    finding: FindBoxes
    scoring: ScoreBoxes
    decide: BoxDecideSettings  # with the detector's defaults filled in


def models(settings: GroundSettings) -> list[str]:
    return [grounder_model(settings.grounder.model), settings.scorer.model]


def plan_grounding(run: Run[GroundSettings]) -> Method:
    fixed, from_labels = _fixed_phrases(run.settings), run.settings.phrases.from_labels
    if fixed and from_labels:
        raise LabelmillError("Give either a fixed list of phrases or phrases.from_labels, not both.")
    found = survey(run, needs="image" if fixed else "label" if from_labels else "caption")
    settings = run.settings
    classes = classes_of(found.labels) if from_labels else None
    renamed = {label: name for label, name in zip(classes.labels, classes.names) if label != name} if classes else None
    queries = Queries(fixed, renamed)
    if queries.from_captions and found.samples["captions"].null_count == len(found.samples):
        raise LabelmillError(
            f"{run.source} has no captions. Say what to look for: phrases.fixed=dog,cat or phrases.from_labels=true."
        )
    with run.timed("Get the models"):
        parsing = None
        if queries.from_captions:
            parsing = ParseCaptions(find_parser(settings.phrases.parser), settings.phrases.every_caption)
            run.models[parsing.parser.name] = parsing.parser
        grounder, scorer = get_grounder(run, settings.grounder.model), run.weights(settings.scorer.model).as_scorer()
    make_plan(run, found)
    family = grounder.family
    floor = family.floor if settings.grounder.floor is None else settings.grounder.floor
    unset = {
        name: getattr(family, name) for name in ("threshold", "relative") if getattr(settings.decide, name) is None
    }
    if "threshold" in unset and settings.decide.formulas == "confidence":
        unset["threshold"] **= 2
    run.fitted |= unset | {"floor": floor}
    return Method(
        queries,
        parsing,
        grounder.stage(queries, floor, settings.grounder.per_phrase, settings.run.precision),
        ScoreBoxes(queries, scorer, settings.scorer.crops or not scorer.pools_by_attention(), settings.run.precision),
        settings.decide.model_copy(update=unset),
    )


def _fixed_phrases(settings: GroundSettings) -> list[str] | None:
    given, file = settings.phrases.fixed, settings.phrases.file
    if given is None and file is None:
        return None
    lines = read_lines(file, settings.read.encoding) if file else []
    if phrases := list(dict.fromkeys(filter(None, map(str.strip, [*(given or ()), *lines])))):
        return phrases
    raise LabelmillError("The fixed list of phrases is empty.")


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
        for phrases in files.ahead(phrases_of, run.plan.shards, files.concurrency(run.cache)):
            known |= dict.fromkeys(phrases)
        timing.computed = run.plan.count
    return list(known)
