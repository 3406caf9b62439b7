"""The command line: its arguments, and its exit status."""

import argparse
import atexit
import gc
import io
import signal
import sys
from collections.abc import Sequence
from typing import Any

from labelmill import __version__, commands
from labelmill.errors import LabelmillError
from labelmill.settings import FLOWS
from labelmill.settings.base import PRESETS
from labelmill.settings.manual import settings_help
from labelmill.settings.predict import PredictSettings
from labelmill.settings.tools import FORMATS, TuneSettings


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    atexit.register(gc.freeze)  # or leaving takes half a second, to collect what is about to go anyway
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
    parsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, action: Any, summary: str | None, epilog: str | None = None) -> argparse.ArgumentParser:
        formatter = argparse.RawDescriptionHelpFormatter
        added = parsers.add_parser(name, help=summary, description=summary, epilog=epilog, formatter_class=formatter)
        added.set_defaults(action=action, flow=name)
        return added

    def add_set(to: argparse.ArgumentParser) -> None:
        to.add_argument("--set", nargs="+", action="extend", default=[], metavar="SECTION.KEY=VALUE", help="a setting")

    def add_settings(to: argparse.ArgumentParser, preset_help: str | None) -> None:
        to.add_argument("--preset", choices=PRESETS, help=preset_help)
        add_set(to)

    def add_prompts(to: argparse.ArgumentParser) -> None:
        options: Any = {"nargs": "+", "action": "extend", "default": [], "metavar": "TEXT"}
        to.add_argument("--prompt", **options, help="what to look for; by default the classes that it was trained on")
        add_set(to)

    for name, entry in FLOWS.items():
        described = {key: field.description for key, field in entry.settings.model_fields.items()}
        flow = command(name, commands.run_flow_command, entry.settings.__doc__, settings_help(entry.settings))
        flow.add_argument("--source", required=True, help=described["source"])
        flow.add_argument("--output", required=True, help=described["output"])
        flow.add_argument("--limit", type=int, metavar="N", help=described["limit"])
        add_settings(flow, described["preset"])

    predict = command(
        "predict",
        commands.predict_command,
        "Print a trained model's record for each image.",
        settings_help(PredictSettings),
    )
    predict.add_argument("run", help="a training run's folder")
    predict.add_argument("images", nargs="+", metavar="IMAGE", help="a file, or a folder of them")
    predict.add_argument("--output", metavar="FILE", help="write the records there instead, as JSON Lines")
    predict.add_argument("--draw", metavar="FOLDER", help="also draw the boxes, to one picture per image")
    add_prompts(predict)

    evaluate = command(
        "evaluate", commands.evaluate_command, "Measure a dataset's labels, or a trained model, against human labels."
    )
    evaluate.add_argument("dataset", help="a dataset, or a training run")
    add_set(evaluate)
    evaluate.add_argument("--truth", required=True, metavar="FILE", help="ReaL's real.json, or COCO instances")
    evaluate.add_argument("--threshold", type=float, help="the score that counts: by default 0.5, or any kept box")
    evaluate.add_argument("--aliases", metavar="FILE", help='for boxes and tags: JSON such as {"man": "person"}')
    evaluate.add_argument("--ignore", nargs="+", default=[], metavar="CLASS", help="classes to leave out")
    evaluate.add_argument("--json", action="store_true", help="print the figures as JSON")

    export = command("export", commands.export_command, "Write a dataset in another format, or a detector as ONNX.")
    export.add_argument("dataset", help="a dataset, or for onnx a training run")
    add_prompts(export)
    export.add_argument("--format", required=True, choices=FORMATS)
    export.add_argument(
        "--output", required=True, help="a folder, which gets the images too, or a file of annotations alone"
    )

    imported = command(
        "import",
        commands.import_weights_command,
        "Make a run of published YOLO-World or RAM weights, without running their code.",
    )
    imported.add_argument("weights", metavar="FILE")
    imported.add_argument("--output", required=True)
    imported.add_argument("--tags", metavar="FILE", help="for RAM: its ram_tag_list.txt")
    imported.add_argument("--thresholds", metavar="FILE", help="for RAM: its ram_tag_list_threshold.txt")

    annotate = command(
        "annotate",
        commands.draw_boxes_command,
        "Draw boxes on a local page, where a dataset's labeler ranks their classes.",
    )
    annotate.add_argument("dataset", help="an output of relabel-imagenet")
    annotate.add_argument("--images", metavar="FOLDER", help="by default the dataset's own")
    annotate.add_argument("--output", default="boxes.json", help="the COCO file to write, or to go on with")
    annotate.add_argument("--port", type=int, default=0, help="by default a free one")

    filtering = command(
        "filter-masks",
        commands.filter_masks_command,
        "Keep the masks of a COCO file that a dataset's labeler is sure of.",
    )
    filtering.add_argument("dataset", help="an output of relabel-imagenet")
    filtering.add_argument("--masks", required=True, metavar="FILE")
    filtering.add_argument("--images", metavar="FOLDER", help="by default `images` beside the file")
    filtering.add_argument("--output", required=True, metavar="FILE")
    filtering.add_argument("--threshold", type=float, default=0.5)

    tune = command(
        "tune-maskcut",
        commands.tune_maskcut_command,
        "Choose MaskCut's settings for a backbone.",
        settings_help(TuneSettings),
    )
    tune.add_argument("--truth", required=True, help="COCO instances, or a folder with one mask picture per image")
    tune.add_argument("--images", metavar="FOLDER", help="by default `images` beside the COCO file")
    add_set(tune)

    command("verify", commands.verify_command, "Check every file of a dataset against its index.").add_argument(
        "dataset"
    )

    serve = command("serve", commands.serve_command, "Start Prefect with its UI, and serve a deployment of every flow.")
    serve.add_argument("--host", default="127.0.0.1", help="beyond loopback, PREFECT_SERVER_API_AUTH_STRING is needed")
    serve.add_argument("--port", type=int, default=4200)

    fetch = command(
        "fetch", commands.fetch_command, "Download a flow's models into HF_HOME, for machines without a network."
    )
    fetch.add_argument("name", choices=FLOWS, metavar="FLOW")
    add_settings(fetch, "by default cpu")

    command("demo", commands.demo_command, "Relabel a few photographs, under the current folder.")
    return parser
