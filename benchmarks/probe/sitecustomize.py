"""With this folder on PYTHONPATH, every Python process logs when one of its threads is inside labelmill.models.

Time in an import does not count, whoever asked for it. Each line of a log is the end and the length of one interval.
"""

import os
import sys
import threading
import time
from traceback import walk_stack


def _is_inside(frame):
    files = [one.f_code.co_filename for one, _ in walk_stack(frame)]
    return any("/labelmill/models/" in name for name in files) and "<frozen importlib._bootstrap>" not in files


def _watch(folder):
    while "torch" not in sys.modules and "spacy" not in sys.modules:
        time.sleep(0.25)
    with open(f"{folder}/{os.getpid()}", "a", buffering=1) as log:
        while True:
            before = time.time()
            time.sleep(0.03)
            if any(map(_is_inside, sys._current_frames().values())):
                print(now := time.time(), now - before, file=log)


def start(folder):
    threading.Thread(target=_watch, args=(folder,), daemon=True).start()


if folder := os.environ.get("LABELMILL_PROBE"):
    start(folder)
