"""Have Ray Train run a job's workers, follow their progress, and start them again if one dies."""

import json
import math
import os
import socket
import tempfile
from contextlib import suppress
from datetime import timedelta
from typing import Any

import psutil

from labelmill.errors import LabelmillError
from labelmill.memory import loading
from labelmill.storage import files
from labelmill.tasks.cluster.layout import Layout, lay_out
from labelmill.tasks.cluster.pool import failure_cause
from labelmill.tasks.run import FlowRun
from labelmill.tasks.train.job import TrainingJob

TRAIN = "Train"
_TRIES = 3
_MOST_READERS = 12
_LEAST_IMAGES_PER_GPU = 4


def run_job(run: FlowRun, job: TrainingJob) -> None:
    size, progress = job.settings.train.batch_size, _progress(job)
    if files.describe(f"{job.folder}/outcome.json"):
        return
    layout = _lay_out(run, job)
    import ray

    seen, validations, failures = progress["step"], len(progress["validation"]), 0
    with run.timed(TRAIN) as timing, run.progress(TRAIN, job.steps * size, seen * size) as advance:
        while files.describe(f"{job.folder}/outcome.json") is None:
            # In an actor, Ray Train leaves this process's signals alone, and works behind ray:// too.
            launcher = ray.remote(num_cpus=0)(_Launcher).remote()
            fitting = launcher.fit.remote(job, layout, run.cluster.embedded)
            try:
                while not ray.wait([fitting], timeout=1)[0]:
                    _log_devices(job)
                    progress = _progress(job)
                    if progress["step"] > seen:
                        advance((progress["step"] - seen) * size)
                        seen, failures = progress["step"], 0
                    for point in progress["validation"][validations:]:
                        files.log.info("Step %s of %s: %s", f"{point['step']:,}", f"{job.steps:,}", headline(point))
                    validations = max(validations, len(progress["validation"]))
                _log_devices(job)
                ray.get(fitting)
            except ray.exceptions.RayError as error:
                cause, failures = failure_cause(error), failures + 1
                if failures == _TRIES:
                    raise LabelmillError(f"Training failed {_TRIES} times: {cause}") from None
                files.log.warning("A worker failed (%s). Training goes on from the last checkpoint.", cause)
            finally:
                ray.kill(launcher)
        advance((job.steps - seen) * size)
        timing.computed = job.steps * size


def headline(figures: dict[str, float], most: int = 3) -> str:
    return ", ".join([f"{name} {value:.3f}" for name, value in figures.items() if name != "step"][:most])


def _log_devices(job: TrainingJob) -> None:
    """Log the workers' devices. They have no log of their own, so they leave a file as they start."""
    with suppress(FileNotFoundError):
        for device in json.loads(files.read(f"{job.folder}/devices.json")):
            files.log.info("A worker is ready on %s.", device)
        files.remove(f"{job.folder}/devices.json")


def _progress(job: TrainingJob) -> dict[str, Any]:
    try:
        return json.loads(files.read(f"{job.folder}/progress.json"))
    except FileNotFoundError:
        return {"step": 0, "validation": []}


def default_workers(gpus: int, batch_size: int) -> int:
    """The most GPUs that divide the batch evenly, with at least four images each."""
    most = max(1, min(gpus, batch_size // _LEAST_IMAGES_PER_GPU))
    return next(count for count in range(most, 0, -1) if batch_size % count == 0)


def _lay_out(run: FlowRun, job: TrainingJob) -> Layout:
    nodes, size = run.cluster.nodes(), job.settings.train.batch_size
    gpus = int(sum(node.get("GPU", 0) for node in nodes))
    workers = job.settings.run.workers or default_workers(gpus, size)
    if workers < gpus and not job.settings.run.workers:
        run.note(f"A batch of {size} keeps {workers} of the {gpus} GPUs busy. For more, raise train.batch_size.")
    if size % workers:
        raise LabelmillError(f"run.workers ({workers}) must divide train.batch_size ({size}).")
    if 0 < gpus < workers:
        raise LabelmillError(f"run.workers is {workers}, and each needs one of the cluster's {gpus} GPUs.")
    return lay_out(nodes, workers)


class _Launcher:
    def fit(self, job: TrainingJob, layout: Layout, embedded: bool) -> None:
        os.environ["TRAIN_ENABLE_SHARE_CUDA_VISIBLE_DEVICES"] = "1"  # NCCL needs to see a node's other GPUs
        os.environ["RAY_TRAIN_HEALTH_CHECK_INTERVAL_S"] = "0.5"  # a short job would wait on each of several checks
        os.environ["RAY_TRAIN_ENABLE_PREEMPTION_WATCHER"] = "0"  # checkpoints are by the clock, so nothing would listen
        with loading():
            from ray.train import RunConfig, ScalingConfig, TrainingFailedError
            from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

        class Trainer(DataParallelTrainer):
            def _create_default_callbacks(self) -> list[Any]:
                """The cleaner asks Ray's dashboard. An embedded Ray has none, and every job would wait 12 s for it."""
                usual = super()._create_default_callbacks()
                return [one for one in usual if not (embedded and "PlacementGroupCleaner" in type(one).__name__)]

        resources = {"CPU": layout.cpus} | ({"GPU": 1} if layout.gpus else {})
        scaling = ScalingConfig(num_workers=layout.actors, use_gpu=bool(layout.gpus), resources_per_worker=resources)
        with tempfile.TemporaryDirectory(prefix="labelmill-") as unused:  # checkpoints go to the job's folder
            config = RunConfig(storage_path=unused)
            trainer = Trainer(lambda: _work(job, layout), scaling_config=scaling, run_config=config)
            try:
                trainer.fit()
            except TrainingFailedError as error:
                raised = list(getattr(error, "worker_failures", {}).values())
                raise next((one for one in raised if isinstance(one, LabelmillError)), (*raised, error)[0]) from None


def _work(job: TrainingJob, layout: Layout) -> None:
    threads = math.ceil(layout.cpus)
    os.environ |= {"OMP_NUM_THREADS": str(threads), "TOKENIZERS_PARALLELISM": "false"}
    with loading():
        import cv2
        import torch
        from ray.train.torch import get_device

        from labelmill.models.shared.device import check_gpu, describe_device
        from labelmill.models.train.group import gathered, rank_and_count
        from labelmill.tasks.train.loop import train

    if files.describe(f"{job.folder}/training.parquet") is None:
        raise LabelmillError(f"A worker cannot see {job.folder}. On a cluster, use a URL or a shared disk.")
    torch.set_num_threads(threads)
    cv2.setNumThreads(0)
    if layout.gpus and job.settings.preset != "cpu":
        check_gpu()
    device = get_device() if (on_gpu := torch.cuda.is_available()) else torch.device("cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    if layout.actors > 1:
        _join_group("nccl" if on_gpu else "gloo")
    devices = gathered([describe_device()])
    if rank_and_count()[0] == 0:
        files.write(f"{job.folder}/devices.json", json.dumps(devices).encode())
    train(job, device, readers=min(threads, _MOST_READERS) if on_gpu else 0)


def _join_group(backend: str) -> None:
    """On the address that Ray uses, and no other: left to itself, torch listens on every interface."""
    import ray.train
    from ray.train.collective import broadcast_from_rank_zero
    from torch import distributed

    context, address = ray.train.get_context(), ray.util.get_node_ip_address()
    rank, count, timeout = context.get_world_rank(), context.get_world_size(), timedelta(hours=2)
    for interface, addresses in psutil.net_if_addrs().items():
        if any(one.address == address for one in addresses):
            os.environ.setdefault(f"{backend.upper()}_SOCKET_IFNAME", interface)
    listener = socket.create_server((address, 0)) if rank == 0 else None
    host, port = broadcast_from_rank_zero(listener and listener.getsockname()[:2])
    descriptor = listener.detach() if listener else None
    store = distributed.TCPStore(host, port, count, rank == 0, timeout, master_listen_fd=descriptor)
    distributed.init_process_group(backend, store=store, rank=rank, world_size=count, timeout=timeout)
