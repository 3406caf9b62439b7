"""Make a Prefect flow of an engine's steps: its typed parameters, its logs, its progress and its artifacts."""

import inspect
import logging
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from typing import Annotated, Any

import prefect
from prefect.cache_policies import NO_CACHE
from prefect.exceptions import TerminationSignal
from prefect.states import Cancelled, State

from labelmill.errors import LabelmillError
from labelmill.flows.runtime.artifacts import progress, publish_summary
from labelmill.flows.runtime.logs import logging_to
from labelmill.settings.base import LabellingSettings
from labelmill.settings.forms import NoNullDefault
from labelmill.settings.registry import FLOWS
from labelmill.storage.cache import DamagedResult, discard_damaged
from labelmill.storage.files import log
from labelmill.tasks.cluster.connection import Cluster
from labelmill.tasks.pipeline.results import Results, run_stage
from labelmill.tasks.pipeline.stage import Stage
from labelmill.tasks.run import FlowRun, Launch, Outcome, Run
from labelmill.tasks.train.job import TrainingData, TrainingJob
from labelmill.tasks.train.publish import publish_model
from labelmill.tasks.train.ray_train import TRAIN, run_job

LAUNCH: ContextVar[Launch | None] = ContextVar("launch", default=None)
_LAST_STEP: ContextVar[Any] = ContextVar("last_step", default=None)


def step[**P, T](title: str, function: Callable[P, T]) -> Callable[P, T]:
    """`function` as a Prefect task: one box in the run's graph, with an arrow from the step before it."""

    def run_step(*arguments: P.args, **options: P.kwargs) -> T:
        results: list[T] = []  # kept out of Prefect, which would search and copy the arguments and the result
        stops: list[TerminationSignal] = []

        def work() -> State | None:
            try:
                results.append(function(*arguments, **options))
            except (TerminationSignal, SystemError) as error:
                stop = error.__cause__ if isinstance(error, SystemError) else error  # Ray wraps what interrupts it
                if not isinstance(stop, TerminationSignal):
                    raise
                stops.append(stop)
                return Cancelled(message="The run was stopped.")
            return None

        task = prefect.task(name=title, task_run_name=title, cache_policy=NO_CACHE, persist_result=False)(work)
        state = task(wait_for=_LAST_STEP.get(), return_state=True)
        if stops:
            raise stops[0]
        state.result()
        _LAST_STEP.set([state])
        return results[0]

    return run_step


def stage_step(run: Run, stage: Stage | None, *upstream: Results | None) -> Results | None:
    """Run a stage as a step. One that the settings leave out is None, and has no results."""
    return None if stage is None else step(stage.title, run_stage)(run, stage, *upstream)


def training_steps(run: FlowRun, plan: Callable[[Any], tuple[TrainingJob, TrainingData]]) -> Outcome:
    job, data = step("Plan", plan)(run)
    step(TRAIN, run_job)(run, job)
    return step("Publish", publish_model)(run, job, data)


def declared_flow(name: str, *stages: type[Stage]) -> Callable[[Callable[[Any], Outcome]], prefect.Flow]:
    """Make the registered flow `name` of a function of steps. `stages` are those that it may run, in order."""
    declared = FLOWS[name].settings
    kind = Run if issubclass(declared, LabellingSettings) else FlowRun

    def decorate(steps: Callable[[Any], Outcome]) -> prefect.Flow:
        def run_flow(*arguments: Any, **values: Any) -> Outcome:
            settings = declared.parse(signature.bind(*arguments, **values).arguments)
            for place, stage in enumerate(stages):
                stage.check_reads(stages[:place])
            with ExitStack() as cleanup:
                launch = LAUNCH.get() or Launch(Cluster(settings.run.address, cleanup))
                cleanup.callback(LAUNCH.reset, LAUNCH.set(Launch(launch.cluster)))  # for subflows
                forward_logs(cleanup)
                cleanup.callback(_LAST_STEP.reset, _LAST_STEP.set(None))
                try:
                    summary = attempt(settings, launch)
                except DamagedResult as error:
                    log.warning("%s Starting again, to make it anew.", error)
                    summary = attempt(settings, launch)
            publish_summary(name, summary)
            return summary

        def attempt(settings: Any, launch: Launch) -> Outcome:
            with ExitStack() as cleanup:
                run = kind(name, settings, launch, progress, cleanup)
                try:
                    return steps(run)
                except DamagedResult:
                    discard_damaged(run.results_used)
                    raise

        # Prefect builds its form from the signature and the docstring.
        fields = declared.model_fields
        signature = inspect.Signature([_parameter(key, field) for key, field in fields.items()])
        run_flow.__signature__ = signature  # type: ignore[attr-defined]
        run_flow.__annotations__ = {key: parameter.annotation for key, parameter in signature.parameters.items()}
        described = "".join(f"    {key}: {field.description}\n" for key, field in fields.items())
        run_flow.__doc__ = f"{name}\n\nArgs:\n{described}"
        run_flow.__module__, run_flow.__name__, run_flow.__qualname__ = steps.__module__, steps.__name__, steps.__name__
        flow = prefect.flow(name=name, description=declared.__doc__, validate_parameters=False, persist_result=False)
        return flow(run_flow)

    return decorate


def _parameter(name: str, field: Any) -> inspect.Parameter:
    # A section starts empty: filled in, its values would count as the user's and overrule the preset.
    default: object = inspect.Parameter.empty if field.is_required() else None if field.default is None else {}
    annotation = Annotated[field.rebuild_annotation(), NoNullDefault]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=annotation)


def forward_logs(cleanup: ExitStack) -> None:
    """Send labelmill's log to the run's log, where an expected failure shows its message and no traceback."""
    cleanup.enter_context(logging_to(prefect.get_run_logger().log, replaceable=True))
    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(_without_expected_tracebacks)


def _without_expected_tracebacks(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(record.exc_info[1], LabelmillError | TerminationSignal):
        record.exc_info = None
    return True
