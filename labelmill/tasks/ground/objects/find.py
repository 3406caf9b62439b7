"""The stage that encodes each image once, and stores its candidates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import pyarrow as pa
from PIL import Image

from labelmill.models.shared.weights import Weights
from labelmill.models.shared.word_lists import PHRASE_BANK
from labelmill.storage import files
from labelmill.storage.cache import Row
from labelmill.storage.samples import Sample
from labelmill.tasks.cluster.shard_model import Item
from labelmill.tasks.ground.boxes import open_grounder
from labelmill.tasks.pipeline.stage import Stage, placement

if TYPE_CHECKING:
    from labelmill.models.objects.encoder import Encoder
    from labelmill.models.objects.finder import Finder
    from labelmill.models.objects.proposer import Proposer


@dataclass(frozen=True)
class Networks:
    """The three models, and what they are asked for."""

    grounder: Weights
    kind: str  # of the grounder
    scorer: Weights
    backbone: Weights
    prompts: list[list[str]]  # per class
    precision: str

    def proposer(self) -> Proposer:
        from labelmill.models.ground.owl import OwlProposer
        from labelmill.models.objects.proposer import GrounderProposer

        if self.kind.startswith("owl"):
            return OwlProposer(str(self.grounder.folder()), placement(self.precision))
        return GrounderProposer(open_grounder(self.grounder, self.kind, self.precision))

    def load(self, tiles: int) -> tuple[Encoder, Finder]:
        from labelmill.models.objects.encoder import Encoder
        from labelmill.models.objects.finder import Finder
        from labelmill.models.shared.backbone import Backbone
        from labelmill.models.shared.scorer import Scorer

        scorer = Scorer(self.scorer, placement(self.precision))
        backbone = Backbone(str(self.backbone.folder()), placement(self.precision), int8=True)
        return Encoder(self.proposer(), backbone, scorer, tiles), Finder(scorer, self.prompts)


@dataclass
class FindObjects(Stage):
    name: ClassVar = "candidates"
    title: ClassVar = "Find objects"
    word_lists: ClassVar = (PHRASE_BANK,)
    columns: ClassVar = [("candidates", pa.binary())]

    networks: Networks
    tiles: int
    head: str | None = None  # the file of what examples taught

    def identity(self) -> object:
        return Stage.identity(replace(self, head=self.head and self.head.rpartition("/")[2]))

    def load(self) -> None:
        from safetensors.torch import load

        from labelmill.models.objects.head import Head

        self._encoder, self._finder = self.networks.load(self.tiles)
        device = placement(self.networks.precision).device
        self._head = Head.of(load(files.read(self.head)), device) if self.head else None

    def side(self) -> int:
        return self._encoder.side

    def prepare(self, sample: Sample, row: Row, image: Image.Image | None) -> Any:
        assert image is not None
        return self._encoder.views(image)

    def process(self, batch: list[Item]) -> Sequence[Any]:
        encodings = self._encoder([item.prepared for item in batch], self._finder.prompts)
        return [{"candidates": self._finder(encoding, self._head).to_bytes()} for encoding in encodings]
