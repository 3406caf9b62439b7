"""How busy a worker stays when every request to a real S3 server takes 30 ms longer.

python -m benchmarks.latency    # needs minio
"""

import os
import tempfile
from pathlib import Path

from labelmill.storage import files
from tests.helpers import batches, make_source, start_toy
from tests.operations.services import Minio, SlowLink, s3_environment

IMAGES, SECONDS_PER_IMAGE = 1600, 0.01


def main(scratch):
    server = Minio(scratch / "minio")
    try:
        link = SlowLink(server.port)
        os.environ.update(s3_environment(link.port))
        make_source(scratch / "source", IMAGES)
        files.filesystem("s3://data").mkdir("data")
        files.filesystem("s3://data").put(f"{scratch}/source/", "s3://data/source", recursive=True)
        for link.delay in (0, 0.03):
            (scratch / "batches").unlink(missing_ok=True)
            toy = {"journal": str(scratch), "seconds": SECONDS_PER_IMAGE}
            start_toy("s3://data/source", f"s3://data/{link.delay}", toy=toy, run={"workers": 1}).communicate()
            done = batches(scratch)
            busy = sum(batch["end"] - batch["start"] for batch in done) / (done[-1]["end"] - done[0]["start"])
            print(f"{link.delay * 1000:.0f} ms more per request: the model is busy {busy:.0%} of the time")
    finally:
        server.stop()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
