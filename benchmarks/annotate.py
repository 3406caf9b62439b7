"""Time the annotation page in Chromium, with the truth standing in for a user who takes PAUSE seconds per image.

python -m benchmarks.annotate OUTPUT TRUTH [IMAGES [PAUSE]]    # OUTPUT is of a class list. It gains answers.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
from playwright.sync_api import sync_playwright

_NEXT = """async () => {
  const [name, started] = [document.getElementById("name").textContent, performance.now()];
  document.getElementById("done").click();
  do await new Promise(requestAnimationFrame); while (document.getElementById("name").textContent === name);
  return performance.now() - started;
}"""


def true_boxes(truth):
    content = json.loads(Path(truth).read_text())
    names, boxes = (
        {one["id"]: one["name"] for one in content["categories"]},
        {one["id"]: [] for one in content["images"]},
    )
    for one in content["annotations"]:
        left, top, width, height = one["bbox"]
        boxes[one["image_id"]].append(
            {"name": names[one["category_id"]], "box": [left, top, left + width, top + height]}
        )
    return {one["file_name"]: boxes[one["id"]] for one in content["images"]}


def seconds_until(url, states, started):
    while httpx.get(f"{url}status").json()["fit"]["state"] not in states:
        time.sleep(0.2)
    return time.perf_counter() - started


def main(output, truth, images=10, pause=15):
    boxes = true_boxes(truth)
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        command = [sys.executable, "-m", "labelmill", "annotate", output, "--output", f"{scratch}/examples.json"]
        started, server = time.perf_counter(), subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        try:
            page.goto(url := server.stdout.readline().split()[1])
            page.locator("#picture").wait_for()
            print(f"Open after {time.perf_counter() - started:.1f} s")
            print(f"Models loaded after {seconds_until(url, ['ready'], started):.1f} s")
            for place in range(int(images)):
                true = boxes[page.inner_text("#name")]
                httpx.put(f"{url}images/{place}", json={"boxes": true, "added": true, "removed": []}).raise_for_status()
                time.sleep(float(pause))
                started, shown = time.perf_counter(), page.evaluate(_NEXT)
                renewed, measured = (
                    seconds_until(url, states, started) for states in (["measuring", "ready"], ["ready"])
                )
                print(
                    f"{place + 1}: next image {shown:.0f} ms, renewed fit {renewed:.1f} s, its F1 {measured:.1f} s",
                    flush=True,
                )
        finally:
            server.terminate()
            server.communicate()


if __name__ == "__main__":
    main(*sys.argv[1:])
