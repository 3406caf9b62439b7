"""The plain recipe: the paper's method done the obvious way. It is the tests' oracle and the benchmarks' baseline.

One image at a time in float32, a dense float64 eigensolver, one pydensecrf call per mask, and one more backbone
pass for each mask that is classified. It shares no code with labelmill.
"""

import numpy as np
import scipy.linalg
import torch
from PIL import Image
from pydensecrf import densecrf
from scipy import ndimage
from transformers import AutoModel


def iou(first, second):
    union = (first | second).sum()
    return (first & second).sum() / union if union else 1.0


def dense_maskcut(features, tau, n):
    """features: float [H, W, D] array; returns bool [n, H, W]."""
    grid = features.shape[:2]
    taken, previous, masks = np.zeros(grid, bool), np.zeros(grid, bool), []
    for cut in range(n):
        unit = torch.nn.functional.normalize(torch.from_numpy(features * ~taken[..., None]).flatten(0, 1), dim=1)
        affinity = np.where((unit @ unit.T).numpy() > tau, 1.0, 1e-5)
        degree = np.diag(affinity.sum(1))
        vector = scipy.linalg.eigh(degree - affinity, degree, subset_by_index=[1, 1])[1].reshape(grid)
        vector *= np.sign(vector.flat[np.abs(vector).argmax()])
        foreground = vector > vector.mean()
        if sum(int(foreground[y, x]) for y in (0, -1) for x in (0, -1)) >= 3:
            foreground, vector = ~foreground, -vector
        parts = ndimage.label(foreground)[0]
        mask = parts == parts.flat[np.isclose(vector, vector.max(), rtol=1e-9, atol=0).argmax()]  # the first of a tie
        if cut and (mask.mean() <= 0.01 or iou(mask, previous) > 0.5):
            mask = np.zeros(grid, bool)
        masks.append(mask & ~taken)
        taken, previous = taken | mask, mask
    return np.stack(masks)


def dense_crf(image, mask):
    """image: uint8 [H, W, 3]; mask: bool [H, W]."""
    height, width = mask.shape
    odds = np.exp(np.stack([~mask, mask]).astype(np.float32))
    crf = densecrf.DenseCRF2D(width, height, 2)
    crf.setUnaryEnergy(-np.log(odds / odds.sum(0)).reshape(2, -1))
    crf.addPairwiseGaussian(sxy=3, compat=7)
    crf.addPairwiseBilateral(sxy=50, srgb=5, rgbim=np.array(image), compat=10)
    return np.array(crf.inference(10)).argmax(0).reshape(height, width).astype(bool)


def resize_mask(mask, size):
    return np.array(Image.fromarray(mask).resize(size, Image.Resampling.NEAREST))


class PlainRecipe:
    def __init__(self, size=448, tau=0.3, classes=1000):
        self.size, self.tau = size, tau
        self.model = AutoModel.from_pretrained("facebook/dinov2-small").eval()
        self.head = torch.nn.Sequential(torch.nn.Linear(384, 1024), torch.nn.GELU(), torch.nn.Linear(1024, classes))
        values = self.model.encoder.layer[-1].attention.v_proj
        values.register_forward_hook(lambda module, inputs, output: setattr(self, "values", output))

    def resize(self, image):
        return np.array(image.convert("RGB").resize((self.size, self.size), Image.Resampling.LANCZOS))

    @torch.no_grad()
    def features(self, pixels):
        """The last block's values and the final tokens, [H, W, D] each."""
        scaled = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        tokens = self.model(torch.from_numpy(scaled).float().permute(2, 0, 1)[None]).last_hidden_state
        side = self.size // 14
        return [output[0, 1:].reshape(side, side, -1).numpy() for output in (self.values, tokens)]

    def masks(self, image):
        pixels, found = self.resize(image), []
        for cut in dense_maskcut(self.features(pixels)[0], self.tau, 3):
            if cut.any():
                coarse = resize_mask(cut, (self.size, self.size))
                fine = ndimage.binary_fill_holes(dense_crf(pixels, coarse))
                if iou(fine, coarse) >= 0.5:
                    found.append(resize_mask(fine, image.size))
        return found

    @torch.no_grad()
    def label(self, image):
        """Each mask with its class scores. The head is untrained: it is here for its cost."""
        labelled = []
        for mask in self.masks(image):
            tokens = self.features(self.resize(image))[1]
            cells = resize_mask(mask, tokens.shape[:2])
            pooled = tokens[cells].sum(0) / max(cells.sum(), 1)
            labelled.append((mask, self.head(torch.from_numpy(pooled).float()).softmax(0)))
        return labelled
