"""The plain recipe: the paper's method done the obvious way. It is the tests' oracle and the benchmarks' baseline.

One image at a time in float32, a dense float64 eigensolver, one pydensecrf call per mask, and one more backbone
pass for each mask that is classified. It shares no code with labelmill.
"""

import numpy as np
import scipy.linalg
import torch
import transformers
from PIL import Image
from scipy import ndimage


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
    from pydensecrf import densecrf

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
    def __init__(self, size=448, tau=0.3, model="facebook/dinov2-small", device="cpu", feature="values", n=3, crf=True):
        self.size, self.tau, self.n, self.crf = size, tau, n, crf
        self.model = transformers.AutoModel.from_pretrained(model).to(device).eval()
        width = self.model.config.hidden_size
        self.head = torch.nn.Sequential(torch.nn.Linear(width, 1024), torch.nn.GELU(), torch.nn.Linear(1024, 1000))
        suffix = ".k_proj" if feature == "keys" else ".v_proj"
        last = [module for name, module in self.model.named_modules() if name.endswith(suffix)][-1]
        last.register_forward_hook(lambda module, inputs, output: setattr(self, "projected", output))

    def resize(self, image):
        return np.array(image.convert("RGB").resize((self.size, self.size), Image.Resampling.LANCZOS))

    @torch.no_grad()
    def features(self, pixels):
        """The last block's values or keys, and the final tokens: [H, W, D] each."""
        scaled = torch.from_numpy((pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).float()
        options = {"interpolate_pos_encoding": True} if self.model.config.model_type == "vit" else {}
        tokens = self.model(scaled.permute(2, 0, 1)[None].to(self.model.device), **options).last_hidden_state
        side = self.size // self.model.config.patch_size
        return [output[0, -(side**2) :].reshape(side, side, -1).cpu().numpy() for output in (self.projected, tokens)]

    def masks(self, image):
        pixels, found = self.resize(image), []
        for cut in dense_maskcut(self.features(pixels)[0], self.tau, self.n):
            if cut.any():
                coarse = resize_mask(cut, (self.size, self.size))
                fine = ndimage.binary_fill_holes(dense_crf(pixels, coarse)) if self.crf else coarse
                if iou(fine, coarse) >= 0.5:
                    found.append(resize_mask(fine, image.size))
        return found

    @torch.no_grad()
    def classify(self, image, masks):
        """Each mask's class scores. The head is untrained: it is here for its cost."""
        scores = []
        for mask in masks:
            tokens = self.features(self.resize(image))[1]
            cells = resize_mask(mask, tokens.shape[:2])
            pooled = tokens[cells].sum(0) / max(cells.sum(), 1)
            scores.append(self.head(torch.from_numpy(pooled).float()).softmax(0))
        return scores


class PlainGrounding:
    """One image at a time in float32, with every crop and text encoded afresh: the best `boxes` above `floor`."""

    def __init__(self, detector, scorer, device="cpu", boxes=8, floor=0.03):
        import open_clip

        self.processor, self.boxes, self.floor = transformers.AutoProcessor.from_pretrained(detector), boxes, floor
        self.detector = transformers.AutoModelForZeroShotObjectDetection.from_pretrained(detector).to(device).eval()
        self.scorer, self.preprocess = open_clip.create_model_from_pretrained(f"local-dir:{scorer}", device=device)
        self.tokenize = open_clip.get_tokenizer(f"local-dir:{scorer}")

    @torch.no_grad()
    def __call__(self, image, caption, phrases):
        device = self.detector.device
        inputs = self.processor(images=image, text=[phrases or [caption]], truncation=True, return_tensors="pt")
        (found,) = self.processor.post_process_grounded_object_detection(
            self.detector(**inputs.to(device)), threshold=self.floor, target_sizes=[image.size[::-1]]
        )
        best = found["boxes"][found["scores"].argsort(descending=True)[: self.boxes]].tolist()
        crops = [image.crop((left, top, right + 1, bottom + 1)) for left, top, right, bottom in best]
        pictures = self.scorer.encode_image(torch.stack(list(map(self.preprocess, (image, *crops)))).to(device), True)
        return (pictures @ self.scorer.encode_text(self.tokenize([caption, *phrases]).to(device), True).T).cpu()
