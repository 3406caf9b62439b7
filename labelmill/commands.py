"""What each command does. Each imports what it needs, so that help and mistakes answer at once."""

import argparse
import json
import os
from contextlib import suppress
from importlib import import_module
from typing import Any

import labelmill
from labelmill.errors import LabelmillError
from labelmill.settings import FLOWS
from labelmill.settings.predict import PredictSettings
from labelmill.settings.tools import TuneSettings


def _sections(assignments: list[str]) -> dict[str, Any]:
    """Values stay text for the settings to convert, except `none` and JSON lists or objects."""
    sections: dict[str, Any] = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        section, dot, key = name.strip().partition(".")
        if not (equals and dot):
            raise LabelmillError(f"--set takes section.key=value, such as decide.threshold=0.5, not {name!r}.")
        try:
            value = (
                json.loads(text) if text.startswith(("[", "{")) else None if text.lower() in ("none", "null") else text
            )
        except ValueError as error:
            raise LabelmillError(f"Bad setting {name}: not JSON ({error}).") from None
        sections.setdefault(section, {})[key] = value
    return sections


def _model_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """Checked before anything heavy is imported."""
    PredictSettings.parse(sections := _sections(arguments.set))
    return sections


def run_flow_command(arguments: argparse.Namespace) -> None:
    values = {
        name: value
        for name in ("source", "output", "preset", "limit")
        if (value := getattr(arguments, name)) is not None
    }
    sections = _sections(arguments.set)
    for name in sections.keys() & {"source", "output", "preset", "limit"}:
        raise LabelmillError(f"There is no setting {name}.{next(iter(sections[name]))}. `--help` lists them.")

    from labelmill.flows.launch import launch

    print(*launch(FLOWS[arguments.flow], values | sections).lines(), sep="\n")


def demo_command(arguments: argparse.Namespace) -> None:
    from labelmill.flows.demo import run_demo

    print(*run_demo().lines(), sep="\n")


def predict_command(arguments: argparse.Namespace) -> None:
    sections = _model_settings(arguments)

    from labelmill.tasks.prediction.predicting import predict, write_records

    records = predict(arguments.run, arguments.images, arguments.prompt, arguments.draw, **sections)
    written = write_records(records, arguments.output)
    if arguments.output:
        print(written)


def import_weights_command(arguments: argparse.Namespace) -> None:
    from labelmill.tasks.prediction.exchange import import_weights

    kind = import_weights(arguments.weights, arguments.output, arguments.tags, arguments.thresholds)
    print(f"Imported a {kind} model to {arguments.output}")


def evaluate_command(arguments: argparse.Namespace) -> None:
    options = (arguments.threshold, arguments.aliases, arguments.ignore)
    figures, lines = labelmill.evaluate(arguments.dataset, arguments.truth, *options, **_model_settings(arguments))
    print(json.dumps(figures, indent=2) if arguments.json else "\n".join(lines))


def export_command(arguments: argparse.Namespace) -> None:
    settings = _model_settings(arguments)
    print(labelmill.export(arguments.dataset, arguments.format, arguments.output, arguments.prompt, **settings))


def draw_boxes_command(arguments: argparse.Namespace) -> None:
    from labelmill.flows.annotate import annotate

    with suppress(KeyboardInterrupt):
        annotate(labelmill.open_dataset(arguments.dataset), arguments.images, arguments.output, arguments.port)


def filter_masks_command(arguments: argparse.Namespace) -> None:
    from labelmill.tasks.labeler.filtering import filter_masks

    dataset = labelmill.open_dataset(arguments.dataset)
    kept, total = filter_masks(dataset, arguments.masks, arguments.images, arguments.output, arguments.threshold)
    print(f"Kept {kept:,} of {total:,} masks in {arguments.output}")


def tune_maskcut_command(arguments: argparse.Namespace) -> None:
    settings = TuneSettings.parse(_sections(arguments.set))

    from labelmill.tasks.labeler.tuning import tune_maskcut

    print(*tune_maskcut(arguments.truth, arguments.images, settings), sep="\n")


def verify_command(arguments: argparse.Namespace) -> None:
    print(labelmill.verify(arguments.dataset))


def serve_command(arguments: argparse.Namespace) -> None:
    from labelmill.flows.serve import serve

    serve(arguments.host, arguments.port)


def fetch_command(arguments: argparse.Namespace) -> None:
    from labelmill.models.weights import fetch_weights

    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    entry = FLOWS[arguments.name]
    settings = entry.settings.parse({"source": ".", "output": ".", **_sections(arguments.set)})
    for model in import_module(entry.module).models(settings.with_preset(arguments.preset or "cpu")):
        weights = fetch_weights(model)
        print(weights.name, weights.revision, weights.folder())
