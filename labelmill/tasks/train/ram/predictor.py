"""Tags for images, as records."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from labelmill.errors import LabelmillError
from labelmill.models.ram.network import Ram, RamArchitecture
from labelmill.models.ram.quick import QuickDecoder
from labelmill.models.ram.tokens import WordPieces
from labelmill.models.shared.device import Pictures, best_device, choose_placement, stacked
from labelmill.models.shared.saving import load_exactly, under
from labelmill.models.shared.scorer import Scorer
from labelmill.models.shared.weights import named_weights
from labelmill.models.tags.prompts import label_queries
from labelmill.models.tags.views import embed_views
from labelmill.settings.predict import PredictSettings
from labelmill.storage.dataset.records import Record
from labelmill.storage.images import square
from labelmill.storage.model_file import ModelMetadata, SavedModel
from labelmill.tasks.predict.predictor import Predictor, Size, load_tensors

_ODDS_PER_LOGIT = 3.0  # the asymmetric loss presses logits together
_MANY_TAGS = 1000


class Judged(NamedTuple):
    tokens: Tensor  # [B, N, D]
    logits: Tensor  # [B, C]


class Tags(NamedTuple):
    names: list[str]
    queries: Tensor  # [C, D]
    thresholds: Tensor  # [C]


class TagPredictor(Predictor):
    def __init__(
        self, network: Ram, tags: Tags, metadata: ModelMetadata, scorer: Scorer | None, settings: PredictSettings
    ) -> None:
        """`scorer` is for a network without an encoder."""
        device, precision = tags.queries.device, settings.run.precision
        side = scorer.size if scorer else network.architecture.side
        super().__init__(tags.names, side, settings, device.type == "cuda")
        self._network, self._queries, self._metadata, self._scorer = network, tags.queries, metadata, scorer
        self.thresholds = tags.thresholds.cpu()
        if settings.decide.threshold is not None:
            self.thresholds = torch.full_like(self.thresholds, settings.decide.threshold)
        self._placement = choose_placement(precision, device)
        plain = (precision, self._placement.dtype, device.type) == ("auto", torch.float32, "cpu")
        int8 = plain and "fbgemm" in torch.backends.quantized.supported_engines
        rough = torch.float32 if len(tags.names) < _MANY_TAGS else None if int8 else self._placement.dtype
        self._decoder = QuickDecoder(network.decoder, tags.queries, rough)
        if settings.decide.caption and network.captioner is None:
            raise LabelmillError("decide.caption: this tagger has no caption branch.")

    def lift_thresholds(self) -> np.ndarray:
        """Make every tag appear with its score from now on. Returns the thresholds that there were."""
        lifted, self.thresholds = self.thresholds, torch.zeros_like(self.thresholds)
        return lifted.numpy()

    def prepare(self, image: Image.Image) -> np.ndarray:
        return square(image, self.side, Image.Resampling.BICUBIC if self._scorer else Image.Resampling.BILINEAR)

    @torch.no_grad()
    def judge(self, prepared: Pictures) -> Judged:
        device = self._queries.device
        seen = embed_views(self._scorer, prepared) if self._scorer else stacked(prepared, device)
        with self._placement.autocast():
            tokens = self._network.tokens(seen)
        prior = self._network.prior(seen, self._queries)
        return Judged(tokens, (self._decoder(tokens, self.thresholds.logit().to(device) - prior) + prior).cpu())

    def odds(self, judged: Judged) -> Tensor:
        """Roughly log-odds: 0 at each tag's threshold."""
        return ((judged.logits - self.thresholds.logit()) * _ODDS_PER_LOGIT).clamp(-20, 20)

    @cached_property
    def _pieces(self) -> WordPieces:
        return WordPieces(self._metadata["tokenizer"])

    @torch.no_grad()
    def captions(self, judged: Judged) -> list[str]:
        network, pieces = self._network, self._pieces
        assert network.captioner is not None
        found = [[self.names[index] for index in own.nonzero()[:, 0]] for own in self.odds(judged) > 0]
        tags = pieces.tags(found).to(judged.tokens.device)
        tokens = judged.tokens.float()
        written = network.captioner.write(tokens, tags, pieces.prompt, pieces.end, network.decoder.layers)
        return list(map(pieces.text, written))

    def process(self, prepared: Sequence[Any], sizes: Sequence[Size]) -> list[Record]:
        judged, switched_off = self.judge(prepared), self.thresholds.where(self.thresholds < 1, 2)
        records: list[Record] = [{"labels": self.labels(own, switched_off)} for own in judged.logits.sigmoid()]
        for record, caption in zip(records, self.captions(judged) if self.settings.decide.caption else ()):
            record["captions"] = [caption]
        return records


def saved_tags(metadata: ModelMetadata, tensors: dict[str, Tensor], names: list[str], scorer: Any) -> Tags:
    """Queries and thresholds for `names`. Trained tags keep their own, and `scorer()` encodes the others."""
    trained = {name.casefold(): index for index, name in enumerate(metadata["classes"])}
    trained |= {name: index for index, name in enumerate(metadata["classes"])}
    places = [trained.get(name, trained.get(name.casefold(), -1)) for name in names]
    queries, thresholds = tensors["queries"][places].float(), tensors["thresholds"][places].float()
    if new := [number for number, place in enumerate(places) if place < 0]:
        queries[new] = label_queries(scorer(), [names[number] for number in new], metadata["templates"]).cpu()
        thresholds[new] = metadata["open_threshold"]
    return Tags(names, queries, thresholds)


def load(model: SavedModel, prompts: list[str], settings: PredictSettings) -> TagPredictor:
    metadata, tensors, device = model.metadata, load_tensors(model), best_device()
    network = Ram(RamArchitecture(**metadata["architecture"]))
    load_exactly(network, under("model", tensors))

    def load_scorer() -> Scorer:
        weights = named_weights(metadata["scorer"])
        return Scorer(weights, choose_placement(settings.run.precision), images=network.encoder is None)

    scorer = load_scorer() if network.encoder is None else None
    tags = saved_tags(metadata, tensors, prompts or metadata["classes"], lambda: scorer or load_scorer())
    on_device = tags._replace(queries=tags.queries.to(device))
    return TagPredictor(network.to(device).eval(), on_device, metadata, scorer, settings)
