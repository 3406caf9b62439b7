"""Turn the settings and the source's classes into the stages to run. Every model is fetched and checked here."""

from dataclasses import dataclass

from labelmill.errors import LabelmillError
from labelmill.models.relabel.cuts import CutRecipe, Pass
from labelmill.models.shared.calibration import Logistic, nearest_calibration
from labelmill.settings.relabel import IMAGENET_TEACHERS, RelabelSettings
from labelmill.storage import files
from labelmill.storage.label_maps import maps_listing
from labelmill.tasks.metrics.truth import read_truth
from labelmill.tasks.pipeline.classes import Classes, classes_of
from labelmill.tasks.pipeline.plan import make_plan, survey
from labelmill.tasks.relabel.labeler_file import SavedLabeler, find_labeler
from labelmill.tasks.relabel.regions import FindRegions
from labelmill.tasks.relabel.scorer import AskScorer
from labelmill.tasks.relabel.teacher import AskClassifier, ReadMaps
from labelmill.tasks.run import Run

_BACKBONES = ("vit", "dinov2", "dinov2_with_registers", "dinov3_vit")


@dataclass
class RelabelSetup:
    classes: Classes
    regions: FindRegions
    teacher: AskClassifier | ReadMaps | None  # None if a probe is the teacher
    scorer: AskScorer | None
    labeler: SavedLabeler | None  # one that the user brought
    calibration: dict[str, Logistic] | None


def models(settings: RelabelSettings) -> list[str]:
    """Every model that these settings may need, whatever the source."""
    cuts = (cut.model for cut in settings.maskcut.cuts)
    teacher = settings.teacher.model if settings.teacher.kind in ("auto", "timm") else None
    return list(dict.fromkeys(filter(None, [settings.features.model, *cuts, teacher, settings.scorer.model])))


def plan_relabelling(run: Run[RelabelSettings]) -> RelabelSetup:
    found = survey(run, needs="label")
    settings = run.settings
    with run.timed("Get the models"):
        features = _backbone_pass(run, None, None)
        passes = ((cut, _backbone_pass(run, cut.model, cut.size)) for cut in settings.maskcut.cuts)
        cuts = [CutRecipe(source, cut.feature, cut.tau, cut.n, cut.crf) for cut, source in passes]
        regions = FindRegions(list(dict.fromkeys(cuts)), features, settings.features.views, settings.run.precision)
        labeler = find_labeler(settings.labeler.path, features, found.labels) if settings.labeler.path else None
        classes = labeler.classes if labeler else classes_of(found.labels)
        teacher = None if labeler and labeler.metadata["teacher"] == "probe" else _teacher(run, classes, bool(labeler))
        scorer = _scorer(run, classes)
        setup = RelabelSetup(classes, regions, teacher, scorer, labeler, _calibration(run, features, teacher, scorer))
    if settings.decide.pairs:
        read_truth(settings.decide.pairs, classes.names)  # a wrong file is found now, and not after the stages
    make_plan(run, found)
    return setup


def _calibration(
    run: Run[RelabelSettings], features: Pass, teacher: AskClassifier | ReadMaps | None, scorer: AskScorer | None
) -> dict[str, Logistic] | None:
    if not run.settings.labeler.calibrate:
        run.basis = "Scores are the labeler's own probabilities, as the method's authors published it: not calibrated."
        return None
    names = [features.weights.name, *([scorer.weights.name] if scorer else [])]
    if teacher:
        names.append("label maps" if isinstance(teacher, ReadMaps) else teacher.weights.name)
    calibration = nearest_calibration(run.flow, names[-1:] if teacher else names)  # a teacher's scale matters most
    run.basis = calibration.basis(names)
    return calibration.weights


def _backbone_pass(run: Run[RelabelSettings], model: str | None, size: int | None) -> Pass:
    weights = run.weights(model or run.settings.features.model)
    config = weights.config()
    if config.get("model_type") not in _BACKBONES:
        raise LabelmillError(f"The backbone {weights.name} is not DINO, DINOv2 or DINOv3 in transformers' format.")
    size = size or run.settings.features.size
    return Pass(weights, size - size % config["patch_size"])


def _teacher(run: Run[RelabelSettings], classes: Classes, required: bool) -> AskClassifier | ReadMaps | None:
    settings = run.settings.teacher
    kind = settings.kind
    if kind == "auto":
        chosen = classes.is_imagenet or required or settings.model not in IMAGENET_TEACHERS
        kind = "maps" if settings.maps else "timm" if chosen else "probe"
    if kind == "probe":
        if required:
            raise LabelmillError("The labeler in labeler.path has no probe. Use the teacher that it was trained with.")
        return None
    if kind == "maps":
        folder = files.absolute(settings.maps) if settings.maps else None
        listing = folder and maps_listing(folder)
        if not folder or not listing:
            raise LabelmillError(f"teacher.maps must be a folder of label maps, and {settings.maps} is not.")
        return ReadMaps(classes, folder, listing)
    weights = run.weights(settings.model)
    config = weights.config()
    if "architecture" not in config:
        raise LabelmillError(f"The teacher {weights.name} is not a timm model.")
    if config.get("num_classes") != len(classes.names):
        counts = f"{config.get('num_classes')} classes, and the source {len(classes.names)}"
        raise LabelmillError(f"The teacher {weights.name} has {counts}. For your own classes, use teacher.kind=probe.")
    return AskClassifier(classes, weights, run.settings.run.precision)


def _scorer(run: Run[RelabelSettings], classes: Classes) -> AskScorer | None:
    if run.settings.scorer.model is None or not run.settings.labeler.calibrate:
        return None
    weights = run.weights(run.settings.scorer.model)
    if not weights.pools_by_attention():
        raise LabelmillError(f"The scorer {weights.name} is not a SigLIP model in open_clip's format.")
    return AskScorer(classes, weights, run.settings.run.precision)
