"""The arguments of every command. A command's summary is the docstring of its function."""

import argparse
from argparse import ArgumentParser
from collections.abc import Callable

from labelmill import __version__
from labelmill.cli import commands
from labelmill.settings.base import PRESETS, Settings
from labelmill.settings.manual import settings_help
from labelmill.settings.predict import PredictSettings
from labelmill.settings.registry import FLOWS
from labelmill.settings.tools import FORMATS, TuneSettings

AddCommand = Callable[..., ArgumentParser]


def make_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="labelmill", description="Turn weakly labelled images into training data.")
    parser.add_argument("--version", action="version", version=__version__)
    parsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, action: Callable, settings: type[Settings] | None = None) -> ArgumentParser:
        summary = action.__doc__ or FLOWS[name].settings.__doc__
        epilog, formatter = settings_help(settings) if settings else None, argparse.RawDescriptionHelpFormatter
        added = parsers.add_parser(name, help=summary, description=summary, epilog=epilog, formatter_class=formatter)
        added.set_defaults(action=action, flow=name)
        return added

    for add_some in (_add_flows, _add_result_commands, _add_labeler_commands, _add_other_commands):
        add_some(command)
    return parser


def _add_set(to: ArgumentParser) -> None:
    to.add_argument("--set", nargs="+", action="extend", default=[], metavar="SECTION.KEY=VALUE", help="a setting")


def _add_prompts(to: ArgumentParser) -> None:
    described = "what to look for; by default the classes that it was trained on"
    to.add_argument("--prompt", nargs="+", action="extend", default=[], metavar="TEXT", help=described)
    _add_set(to)


def _add_flows(command: AddCommand) -> None:
    for name, entry in FLOWS.items():
        described = {key: field.description for key, field in entry.settings.model_fields.items()}
        flow = command(name, commands.run_flow_command, entry.settings)
        flow.add_argument("--source", required=True, help=described["source"])
        flow.add_argument("--output", required=True, help=described["output"])
        flow.add_argument("--limit", type=int, metavar="N", help=described["limit"])
        flow.add_argument("--preset", choices=PRESETS, help=described["preset"])
        _add_set(flow)


def _add_result_commands(command: AddCommand) -> None:
    annotate = command("annotate", commands.annotate_command)
    annotate.add_argument("dataset", help="the output of any labelling flow")
    annotate.add_argument("--images", metavar="FOLDER", help="the images to correct; by default the dataset's own")
    annotate.add_argument("--output", default="boxes.json", help="the COCO file to write, or to go on with: boxes.json")
    annotate.add_argument("--port", type=int, default=0, help="by default a free one")

    predict = command("predict", commands.predict_command, PredictSettings)
    predict.add_argument("run", help="a training run's folder")
    predict.add_argument("images", nargs="+", metavar="IMAGE", help="a file, or a folder of them")
    predict.add_argument("--output", metavar="FILE", help="write the records there instead, as JSON Lines")
    predict.add_argument("--draw", metavar="FOLDER", help="also draw the boxes, to one picture per image")
    _add_prompts(predict)

    evaluate = command("evaluate", commands.evaluate_command)
    evaluate.add_argument("dataset", help="a dataset, or a training run")
    _add_set(evaluate)
    evaluate.add_argument("--truth", required=True, metavar="FILE", help="ReaL's real.json, or COCO instances")
    evaluate.add_argument("--threshold", type=float, help="the score that counts: by default 0.5, or any kept box")
    evaluate.add_argument("--aliases", metavar="FILE", help='for boxes and tags: JSON such as {"man": "person"}')
    evaluate.add_argument("--ignore", nargs="+", default=[], metavar="CLASS", help="classes to leave out")
    evaluate.add_argument("--json", action="store_true", help="print the figures as JSON")

    export = command("export", commands.export_command)
    export.add_argument("dataset", help="a dataset, or for onnx a training run")
    _add_prompts(export)
    export.add_argument("--format", required=True, choices=FORMATS)
    export.add_argument("--output", required=True, help="a folder, with the images, or a file of annotations alone")

    imported = command("import", commands.import_weights_command)
    imported.add_argument("weights", metavar="FILE")
    imported.add_argument("--output", required=True)
    imported.add_argument("--tags", metavar="FILE", help="for RAM: its ram_tag_list.txt")
    imported.add_argument("--thresholds", metavar="FILE", help="for RAM: its ram_tag_list_threshold.txt")


def _add_labeler_commands(command: AddCommand) -> None:
    filtering = command("filter-masks", commands.filter_masks_command)
    filtering.add_argument("dataset", help="an output of relabel-imagenet")
    filtering.add_argument("--masks", required=True, metavar="FILE")
    filtering.add_argument("--images", metavar="FOLDER", help="by default `images` beside the file")
    filtering.add_argument("--output", required=True, metavar="FILE")
    filtering.add_argument("--threshold", type=float, default=0.5)

    tune = command("tune-maskcut", commands.tune_maskcut_command, TuneSettings)
    tune.add_argument("--truth", required=True, help="COCO instances, or a folder with one mask picture per image")
    tune.add_argument("--images", metavar="FOLDER", help="by default `images` beside the COCO file")
    _add_set(tune)


def _add_other_commands(command: AddCommand) -> None:
    command("verify", commands.verify_command).add_argument("dataset")

    serve = command("serve", commands.serve_command)
    serve.add_argument("--host", default="127.0.0.1", help="beyond loopback, PREFECT_SERVER_API_AUTH_STRING is needed")
    serve.add_argument("--port", type=int, default=4200)

    fetch = command("fetch", commands.fetch_command)
    fetch.add_argument("name", choices=FLOWS, metavar="FLOW")
    fetch.add_argument("--preset", choices=PRESETS, help="by default cpu")
    _add_set(fetch)

    command("demo", commands.demo_command)
