"""What each command does. Each imports what it needs, so that help and mistakes answer at once."""

import argparse
import json
import os
from contextlib import suppress
from importlib import import_module

import labelmill
from labelmill.errors import LabelmillError
from labelmill.settings.base import Sections
from labelmill.settings.predict import PredictSettings
from labelmill.settings.registry import FLOWS
from labelmill.settings.tools import TuneSettings

_OWN_OPTIONS = ("source", "output", "preset", "limit")  # settings that are not given with --set


def _sections(assignments: list[str]) -> Sections:
    """Parse `--set`. Values stay text for the settings to convert, except `none` and JSON lists or objects."""
    sections: Sections = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        section, dot, key = name.strip().partition(".")
        if not (equals and dot):
            raise LabelmillError(f"--set takes section.key=value, such as decide.threshold=0.5, not {name!r}.")
        try:
            plain = None if text.lower() in ("none", "null") else text
            value = json.loads(text) if text.startswith(("[", "{")) else plain
        except ValueError as error:
            raise LabelmillError(f"Bad setting {name}: not JSON ({error}).") from None
        sections.setdefault(section, {})[key] = value
    return sections


def _model_settings(arguments: argparse.Namespace) -> Sections:
    """The `--set` values for a trained model, checked before anything heavy is imported."""
    PredictSettings.parse(sections := _sections(arguments.set))
    return sections


def run_flow_command(arguments: argparse.Namespace) -> None:
    values = {name: value for name in _OWN_OPTIONS if (value := getattr(arguments, name)) is not None}
    sections = _sections(arguments.set)
    if name := next((name for name in _OWN_OPTIONS if name in sections), None):
        raise LabelmillError(f"There is no setting {name}.{next(iter(sections[name]))}. `--help` lists them.")

    from labelmill.flows.runtime.launch import launch

    print(*launch(FLOWS[arguments.flow], values | sections).lines(), sep="\n")


def demo_command(arguments: argparse.Namespace) -> None:
    """Relabel a few photographs, under the current folder."""
    from labelmill.cli.demo import run_demo

    print(*run_demo().lines(), sep="\n")


def predict_command(arguments: argparse.Namespace) -> None:
    """Print a trained model's record for each image."""
    sections = _model_settings(arguments)

    from labelmill.tasks.predict.command import predict, write_records

    records = predict(arguments.run, arguments.images, arguments.prompt, arguments.draw, **sections)
    count = write_records(records, arguments.output)
    if arguments.output:
        print(f"Wrote {count:,} records to {arguments.output}")


def import_weights_command(arguments: argparse.Namespace) -> None:
    """Make a run of published YOLO-World or RAM weights, without running their code."""
    from labelmill.tasks.train.weights_import import import_weights

    kind = import_weights(arguments.weights, arguments.output, arguments.tags, arguments.thresholds)
    print(f"Imported a {kind} model to {arguments.output}")


def evaluate_command(arguments: argparse.Namespace) -> None:
    """Measure a dataset's labels, or a trained model, against human labels."""
    options = (arguments.threshold, arguments.aliases, arguments.ignore)
    figures, lines = labelmill.evaluate(arguments.dataset, arguments.truth, *options, **_model_settings(arguments))
    print(json.dumps(figures, indent=2) if arguments.json else "\n".join(lines))


def export_command(arguments: argparse.Namespace) -> None:
    """Write a dataset in another format, or a detector as ONNX."""
    settings = _model_settings(arguments)
    print(labelmill.export(arguments.dataset, arguments.format, arguments.output, arguments.prompt, **settings))


def annotate_command(arguments: argparse.Namespace) -> None:
    """Correct boxes to get examples, and check labels to learn their precision, on a local page."""
    from labelmill.pages.annotate import annotate

    with suppress(KeyboardInterrupt):
        annotate(arguments.dataset, arguments.images, arguments.output, arguments.port)


def filter_masks_command(arguments: argparse.Namespace) -> None:
    """Keep the masks of a COCO file that a dataset's labeler is sure of."""
    from labelmill.tasks.relabel.tools.filter_masks import filter_masks

    dataset = labelmill.open_dataset(arguments.dataset)
    kept, total = filter_masks(dataset, arguments.masks, arguments.images, arguments.output, arguments.threshold)
    print(f"Kept {kept:,} of {total:,} masks in {arguments.output}")


def tune_maskcut_command(arguments: argparse.Namespace) -> None:
    """Choose MaskCut's settings for a backbone."""
    settings = TuneSettings.parse(_sections(arguments.set))

    from labelmill.tasks.relabel.tools.tune_maskcut import tune_maskcut

    print(*tune_maskcut(arguments.truth, arguments.images, settings), sep="\n")


def verify_command(arguments: argparse.Namespace) -> None:
    """Check every file of a dataset against its index."""
    print(labelmill.verify(arguments.dataset))


def serve_command(arguments: argparse.Namespace) -> None:
    """Start Prefect with its UI, and serve a deployment of every flow."""
    from labelmill.flows.runtime.deployments import serve

    serve(arguments.host, arguments.port)


def fetch_command(arguments: argparse.Namespace) -> None:
    """Download a flow's models into HF_HOME, for machines without a network."""
    from labelmill.models.shared.weights import fetch_weights

    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    entry = FLOWS[arguments.name]
    settings = entry.settings.parse({"source": ".", "output": ".", **_sections(arguments.set)})
    for model in import_module(entry.module).models(settings.with_preset(arguments.preset or "cpu")):
        weights = fetch_weights(model)
        print(weights.name, weights.revision, weights.folder())
