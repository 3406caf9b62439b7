"""From the fit to the dataset's decider: the thresholds, the quality, and what the user must be told."""

import shlex
from collections.abc import Sequence

import numpy as np

from labelmill.errors import LabelmillError
from labelmill.models.objects.naming import THRESHOLD
from labelmill.settings.ground import GroundSettings
from labelmill.storage import files
from labelmill.tasks.ground.objects.class_list import dataset_classes
from labelmill.tasks.ground.objects.decide import EXAMPLE_FIELDS, ObjectRules
from labelmill.tasks.ground.objects.quality import quality_of
from labelmill.tasks.ground.objects.saved import SavedRun, some_candidates
from labelmill.tasks.ground.objects.score import ScoreObjects
from labelmill.tasks.ground.objects.scoring import Fit
from labelmill.tasks.ground.objects.setup import ObjectSetup
from labelmill.tasks.ground.objects.teach import most_examples
from labelmill.tasks.ground.objects.thresholds import UNREACHABLE, choose_thresholds
from labelmill.tasks.pipeline.decide import Decider
from labelmill.tasks.pipeline.results import Results
from labelmill.tasks.pipeline.summary import some_of
from labelmill.tasks.run import Run

_USELESS_F1 = 0.25
_ADVICE = "Label ten of them with `labelmill annotate {} --output FILE`, and run again with examples.path=FILE."


def object_decider(
    run: Run[GroundSettings], setup: ObjectSetup, fit_url: str, tiles: int, candidates: Results, scored: Results | None
) -> Decider:
    fit, decide, classes = Fit.from_bytes(files.read(fit_url)), run.settings.decide, setup.classes
    examples = setup.examples.images if setup.examples else []
    by_hand = bool(setup.examples and setup.examples.by_hand)
    taught = examples[: most_examples(tiles)] if by_hand else []
    SavedRun(classes, setup.networks, tiles, fit_url, some_candidates(run, candidates), taught).save(run.output)
    nms_iou = 1 if decide.threshold == 0 else setup.nms_iou
    choice = choose_thresholds(fit, classes, examples, decide.threshold, decide.precision, nms_iou)
    threshold, thresholds, held_out = choice
    if decide.precision:
        if not any(one.keep and own < UNREACHABLE for one, own in zip(classes, thresholds)):
            raise LabelmillError(f"No threshold gives a precision of {decide.precision:g} on the examples. Lower it.")
        run.fitted["thresholds"] = {one.name: round(own, 4) for one, own in zip(classes, thresholds.tolist())}
        chosen = [f"{name} {own:.2f}" for name, own in run.fitted["thresholds"].items()]
        run.note(f"The thresholds for decide.precision={decide.precision:g}: {some_of(chosen)}.")
    else:
        run.fitted["threshold"] = threshold
    run.fitted["decoys"] = [one.name for one in classes if not one.keep]

    unfound, wanted = unfound_classes(fit), [number for number, one in enumerate(classes) if one.keep]
    missing = [classes[number].name for number in wanted if unfound[number]]
    quality = quality_of(held_out, classes, examples, by_hand) if examples else None
    chosen_by_user = decide.threshold is not None or decide.precision  # and so perhaps meant to keep little, or all
    useless = quality and quality["f1"] and quality["f1"][2] < _USELESS_F1 and not chosen_by_user
    can_see = len(missing) < len(wanted) and not useless
    if not can_see:
        advice = "Add more examples, and check their boxes." if examples else _ADVICE.format(shlex.quote(run.output))
        run.warn(f"The {'examples' if examples else 'names'} find next to nothing in these images. {advice}")
    elif missing:
        run.note(f"Next to nothing was found of: {some_of(missing)}. If the images have them, give examples.")
    by_content = {(one.checksum, one.sample.size): one for one in examples}
    return Decider(
        [candidates, scored],
        list(dict(ScoreObjects.columns)),
        ObjectRules(classes, thresholds.tolist(), nms_iou, can_see, by_content, by_hand),
        dataset_classes(classes),
        {},
        threshold,
        boxes=True,
        label_threshold=0.0,
        fields=EXAMPLE_FIELDS if examples else (),
        quality=quality,
        listed=[one.name for one in classes if one.keep],
    )


def unfound_classes(fit: Fit) -> Sequence[bool]:
    """For each class: whether the sample has no box of it, or has strays of a class that its name does not find."""
    scoring, findable = fit.scoring, fit.scoring.naming.findable() > 0.5
    passing = [one.classes[one.scores >= THRESHOLD] for one in (*fit.sample, *fit.held_out)]
    boxes = np.bincount(np.concatenate(passing), minlength=len(findable))
    findable |= scoring.trust.shown > 0 if scoring.trust else False
    return ((boxes == 0) | ~findable & (boxes < len(passing) / 10)).tolist()
