"""A relabelled dataset's labeler, put to use on any region of any image."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from labelmill.errors import LabelmillError
from labelmill.models.relabel.labeler import Labeler
from labelmill.models.relabel.teacher import DenseClassifier
from labelmill.models.shared.backbone import Backbone
from labelmill.models.shared.pooling import cell_weights, coverage, pool
from labelmill.models.shared.weights import Weights
from labelmill.storage import files
from labelmill.storage.dataset.reader import Dataset
from labelmill.storage.images import square
from labelmill.tasks.pipeline.stage import placement
from labelmill.tasks.relabel.labeler_file import read_labeler
from labelmill.tasks.relabel.rows import fold_of


class RegionClassifier:
    """Classifies regions with a dataset's MLP; or without one its probe; or else its timm teacher."""

    def __init__(self, dataset: Dataset) -> None:
        lineage = dataset.index["lineage"]
        saved = read_labeler(f"{dataset.folder}/{lineage['fitted'].get('labeler')}")
        if saved is None:
            raise LabelmillError(f"{dataset.folder} has no labeler. relabel-imagenet makes one.")
        labeler, features = Labeler.from_bytes(files.read(saved.url)), saved.metadata["features"]
        self.names, self._heads = saved.classes.names, labeler.mlp or labeler.probe
        if self._heads is not None:
            folder = str(Weights(features["model"], features["revision"]).folder())
            backbone, self.side = Backbone(folder, placement("auto")), features["size"]
            self._encode = lambda pictures: backbone(pictures)["tokens"]
            return
        teacher_name = lineage["settings"]["teacher"]["model"].partition("@")[0].strip("./~")
        teachers = [Weights(**model) for model in lineage["models"] if model["name"].endswith(teacher_name)]
        if not teachers:
            raise LabelmillError(f"{dataset.folder} was too small for a labeler, and its teacher was label maps.")
        self._encode = teacher = DenseClassifier(str(teachers[0].folder()), placement("auto"))
        self.side = teacher.size

    def prepare(self, image: Image.Image) -> np.ndarray:
        return square(image, self.side, Image.Resampling.LANCZOS)

    def cells(self, pictures: list[np.ndarray]) -> Tensor:
        """The grid of features, which is the costly part and is computed once per image: [B, H, W, D]."""
        return self._encode(pictures).float().cpu()

    def judge(self, pooled: Tensor, image_id: str) -> Tensor:
        """Log-probabilities [R, C], from the head that never saw this image."""
        return pooled.log_softmax(1) if self._heads is None else self._heads.held_out(pooled, fold_of(image_id))

    def judge_masks(self, cells: Tensor, masks: list[np.ndarray], image_id: str) -> Tensor:
        weights = cell_weights(coverage(torch.from_numpy(np.stack(masks))), *cells.shape[:2])
        return self.judge(pool(weights, cells.flatten(0, 1)), image_id)

    def judge_box(self, cells: Tensor, box: list[float], image_id: str) -> Tensor:
        """Log-probabilities [C] for a box, given in fractions of the image."""
        from torchvision.ops import roi_align

        scaled = torch.tensor([box]) * torch.tensor([cells.shape[1], cells.shape[0]] * 2)
        return self.judge(roi_align(cells.permute(2, 0, 1)[None], [scaled], 1, aligned=True).flatten(1), image_id)[0]
