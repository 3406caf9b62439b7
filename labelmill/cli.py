"""The command line. Each command imports what it needs, so that help and mistakes answer at once."""

import argparse
import io
import json
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from labelmill import __version__
from labelmill.errors import LabelmillError
from labelmill.settings import FLOWS
from labelmill.settings.base import PRESETS
from labelmill.settings.manual import settings_help


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a path must not fail a finished run in an ASCII locale
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    try:
        return arguments.action(arguments) or 0
    except LabelmillError as error:
        print(f"labelmill: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # as after `| head`
        sys.stdout = None
        return 141
    except KeyboardInterrupt:
        print("labelmill: interrupted. Run the same command again to resume.", file=sys.stderr)
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="labelmill", description="Turn weakly labelled images into training data.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, action: Any, summary: str | None, epilog: str | None = None) -> argparse.ArgumentParser:
        formatter = argparse.RawDescriptionHelpFormatter
        added = commands.add_parser(name, help=summary, description=summary, epilog=epilog, formatter_class=formatter)
        added.set_defaults(action=action, flow=name)
        return added

    def add_settings(to: argparse.ArgumentParser, preset_help: str | None) -> None:
        to.add_argument("--preset", choices=PRESETS, help=preset_help)
        to.add_argument("--set", nargs="+", action="extend", default=[], metavar="SECTION.KEY=VALUE", help="a setting")

    for name, entry in FLOWS.items():
        described = {key: field.description for key, field in entry.settings.model_fields.items()}
        flow = command(name, _run_flow, entry.settings.__doc__, settings_help(entry.settings))
        flow.add_argument("--source", required=True, help=described["source"])
        flow.add_argument("--output", required=True, help=described["output"])
        flow.add_argument("--limit", type=int, metavar="N", help=described["limit"])
        add_settings(flow, described["preset"])

    evaluate = command("evaluate", _evaluate, "Measure a dataset's labels or boxes against human ones.")
    evaluate.add_argument("dataset")
    evaluate.add_argument("--truth", required=True, metavar="FILE", help="ReaL's real.json, or COCO instances")
    evaluate.add_argument("--threshold", type=float, help="the score that counts: by default 0.5, or any kept box")
    evaluate.add_argument("--aliases", metavar="FILE", help='for boxes: JSON such as {"man": "person"}')
    evaluate.add_argument("--ignore", nargs="+", default=[], metavar="CLASS", help="classes to leave out")
    evaluate.add_argument("--json", action="store_true", help="print the figures as JSON")

    export = command("export", _export, "Write a dataset's boxes in another format.")
    export.add_argument("dataset")
    export.add_argument("--format", required=True, choices=("coco", "goldg", "odvg", "yolo"))
    export.add_argument(
        "--output", required=True, help="a folder, which gets the images too, or a .json or .jsonl file"
    )

    command("verify", _verify, "Check every file of a dataset against its index.").add_argument("dataset")

    serve = command("serve", _serve, "Start Prefect with its UI, and serve a deployment of every flow.")
    serve.add_argument("--host", default="127.0.0.1", help="beyond loopback, PREFECT_SERVER_API_AUTH_STRING is needed")
    serve.add_argument("--port", type=int, default=4200)

    fetch = command("fetch", _fetch, "Download a flow's models into HF_HOME, for machines without a network.")
    fetch.add_argument("name", choices=FLOWS, metavar="FLOW")
    add_settings(fetch, "by default cpu")

    command("demo", _demo, "Relabel a few photographs, under the current folder.")
    return parser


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


def _run_flow(arguments: argparse.Namespace) -> None:
    values = {
        name: value
        for name in ("source", "output", "preset", "limit")
        if (value := getattr(arguments, name)) is not None
    }
    sections = _sections(arguments.set)
    for name in sections.keys() & {"source", "output", "preset", "limit"}:
        raise LabelmillError(f"There is no setting {name}.{next(iter(sections[name]))}. `--help` lists them.")
    FLOWS[arguments.flow].settings.parse(values | sections)

    from labelmill.flows.launch import launch

    print(*launch(FLOWS[arguments.flow], values | sections).lines(), sep="\n")


def _demo(arguments: argparse.Namespace) -> None:
    from labelmill.flows.demo import run_demo

    print(*run_demo().lines(), sep="\n")


def _evaluate(arguments: argparse.Namespace) -> None:
    from labelmill.storage.dataset import open_dataset
    from labelmill.tasks.evaluation.boxes import box_lines, evaluate_boxes
    from labelmill.tasks.evaluation.labels import evaluate_labels, label_lines

    dataset, truth, threshold = open_dataset(arguments.dataset), arguments.truth, arguments.threshold
    if dataset.index["lineage"]["flow"] == "ground-captions":
        figures, lines = evaluate_boxes(dataset, truth, threshold, arguments.ignore, arguments.aliases), box_lines
    else:
        threshold = 0.5 if threshold is None else threshold
        figures, lines = evaluate_labels(dataset, truth, threshold, arguments.ignore), label_lines
    print(json.dumps(figures, indent=2) if arguments.json else "\n".join(lines(figures)))


def _export(arguments: argparse.Namespace) -> None:
    from labelmill.storage import files
    from labelmill.storage.dataset import open_dataset
    from labelmill.storage.exports import export

    dataset, output = open_dataset(arguments.dataset), files.absolute(arguments.output)
    print(f"Exported {export(dataset, arguments.format, output):,} boxes of {len(dataset):,} images to {output}")


def _verify(arguments: argparse.Namespace) -> None:
    from labelmill.storage.dataset import open_dataset
    from labelmill.storage.verify import verify

    dataset = open_dataset(arguments.dataset)
    if faults := verify(dataset):
        listed = "".join(f"\n  {fault}" for fault in faults)
        raise LabelmillError(f"{dataset.folder} is damaged. Run its flow again to repair it.{listed}")
    tars, rejected = len(dataset.index["shardlist"]), dataset.index["rejected"]["nsamples"]
    print(f"{dataset.folder} is whole. Samples: {len(dataset):,}. Tars: {tars:,}. Rejects: {rejected:,}.")


def _serve(arguments: argparse.Namespace) -> None:
    from labelmill.flows.serve import serve

    serve(arguments.host, arguments.port)


def _fetch(arguments: argparse.Namespace) -> None:
    from labelmill.models.weights import fetch_weights

    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    entry = FLOWS[arguments.name]
    settings = entry.settings.parse({"source": ".", "output": ".", **_sections(arguments.set)})
    for model in import_module(entry.module).models(settings.with_preset(arguments.preset or "cpu")):
        weights = fetch_weights(model)
        print(weights.name, weights.revision, weights.folder())
