"""A training job's checkpoint, with its curves so far, which are also written for TensorBoard."""

import json
import tempfile
import time
from pathlib import Path

from safetensors.torch import load
from tensorboardX import SummaryWriter

from labelmill.models.shared.saving import to_bytes
from labelmill.models.train.learner import Learner
from labelmill.storage import files
from labelmill.storage.model_file import FORMAT, read_metadata
from labelmill.tasks.train.job import TrainingJob

_SECONDS_BETWEEN_REPORTS = 2


class Checkpointer:
    """Saves and restores training state. Only rank 0 writes."""

    def __init__(self, job: TrainingJob, learner: Learner, writes: bool) -> None:
        self._job, self._learner, self._writes = job, learner, writes
        self._url = f"{job.folder}/checkpoint.safetensors"
        self.history: dict = {"format": FORMAT, "training": [], "validation": [], "failures": {}, "seconds": 0}
        if saved := read_metadata(self._url):
            self.history = saved
            learner.restore(load(files.read(self._url)))
        self._scratch = tempfile.TemporaryDirectory(prefix="labelmill-")
        self._board = SummaryWriter(self._scratch.name)
        for kind in ("training", "validation"):
            for point in self.history[kind]:
                self._plot(kind, point)
        self._saved = self._reported = self._counted = time.monotonic()

    def add(self, kind: str, figures: dict[str, float]) -> None:
        self.history[kind].append({"step": self._learner.steps_done, **figures})
        self._plot(kind, self.history[kind][-1])
        now = time.monotonic()
        self.history["seconds"], self._counted = self.history["seconds"] + now - self._counted, now

    def _plot(self, kind: str, point: dict[str, float]) -> None:
        for name in point.keys() - {"step"}:
            self._board.add_scalar(f"{kind}/{name}", point[name], point["step"])

    def save_if_due(self) -> None:
        if self._writes and time.monotonic() - self._saved >= self._job.settings.run.checkpoint_seconds:
            files.write(self._url, to_bytes(self._learner.state(), self.history))
            self._board.flush()
            self._copy_events()
            self._saved = time.monotonic()
        if self._writes and time.monotonic() - self._reported >= _SECONDS_BETWEEN_REPORTS:
            progress = {"step": self._learner.steps_done, "validation": self.history["validation"]}
            files.write(f"{self._job.folder}/progress.json", json.dumps(progress).encode())
            self._reported = time.monotonic()

    def close(self) -> None:
        self._board.close()
        if self._writes:
            self._copy_events()
        self._scratch.cleanup()

    def _copy_events(self) -> None:
        events = next(Path(self._scratch.name).iterdir()).read_bytes()
        files.write(f"{self._job.output}/tensorboard/{self._job.metadata['id']}/events.out.tfevents.labelmill", events)
