"""RAM's decoder on 4,585 tags beside its formulas done literally, and the clustering of a million regions.

python -m benchmarks.tagger decoder | clusters
"""

import resource
import sys
import time

import numpy as np
import torch
from torch.nn import functional as F

from benchmarks.timing import race
from labelmill.memory import keep_freed_memory
from labelmill.models.ram.network import Decoder, RamArchitecture
from labelmill.models.ram.quick import QuickDecoder

TAGS, EMITTED = 4585, 20


def literal_decoder(decoder, tokens, queries):
    x = F.relu(decoder.queries(queries))
    for layer in decoder.layers:
        cross = layer.cross
        query, key, value = (
            part.unflatten(1, (4, -1)).transpose(0, 1)
            for part in (cross.query(x), cross.key(tokens), cross.value(tokens))
        )
        attended = (query @ key.mT / query.shape[2] ** 0.5).softmax(2) @ value
        x = cross.norm(x + cross.out(attended.transpose(0, 1).flatten(1)))
        x = layer.norm(x + layer.shrink(F.gelu(layer.expand(x))))
    return decoder.score(x)[:, 0]


@torch.no_grad()
def decoding():
    """Random weights, scaled so that logits spread by 1.5 as a tagger's do, with 20 tags over the threshold."""
    keep_freed_memory()
    torch.manual_seed(0)
    decoder, queries = Decoder(RamArchitecture(None)).eval(), F.normalize(torch.randn(TAGS, 512))
    decoder.queries.weight *= 20
    images = torch.randn(5, 145, 512)
    decoder.score.weight *= 1.5 / literal_decoder(decoder, images[0], queries).std()
    exact = torch.stack([literal_decoder(decoder, tokens, queries) for tokens in images])
    limits = exact.topk(EMITTED + 1).values[:, -2:].mean(1, keepdim=True).expand_as(exact)
    quick = {
        name: QuickDecoder(decoder, queries, dtype) for name, dtype in (("bfloat16", torch.bfloat16), ("int8", None))
    }
    runners = {name: lambda one=one: one(images[:1], limits[:1]) for name, one in quick.items()}
    seconds = race({"literal": lambda: literal_decoder(decoder, images[0], queries), **runners}, 5)
    for name, one in quick.items():
        ours, theirs = one(images, limits) > limits, exact > limits
        same = (ours & theirs).sum() / (ours | theirs).sum()
        print(f"{name}: {seconds[name]:.3f} s against {seconds['literal']:.3f}; {same:.1%} of tags the same")


def clustering(regions=1_000_000, per_image=8):
    """Tags as frequent as words are, each with three looks, in SigLIP's 768 dimensions."""
    from labelmill.tasks.tags.outliers import cluster_regions

    random, shares = np.random.default_rng(0), 1 / np.arange(1, TAGS + 1)
    looks = random.standard_normal((3 * TAGS, 768), np.float32)

    def images():
        for first in range(0, regions, 8000):
            tags = random.choice(TAGS, 8000, p=shares / shares.sum())
            noisy = looks[3 * tags + random.integers(3, size=8000)] + random.standard_normal((8000, 768), np.float32)
            embeddings = F.normalize(torch.from_numpy(noisy)).half().numpy()
            for start in range(0, 8000, per_image):
                yield (
                    str(first + start),
                    tags[start : start + per_image].tolist(),
                    embeddings[start : start + per_image],
                )

    started, found = time.perf_counter(), len(cluster_regions(images()))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    print(f"{regions:,} regions, {found:,} tags clustered: {time.perf_counter() - started:.0f} s, {peak:.1f} GB")


if __name__ == "__main__":
    {"decoder": decoding, "clusters": clustering}[sys.argv[1]]()
