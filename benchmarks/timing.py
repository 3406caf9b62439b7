import sys
import time
from statistics import median


def race(runners, rounds, warm_up=2):
    """Median seconds of each, taking turns."""
    times = {name: [] for name in runners}
    for _ in range(warm_up + rounds):
        for name, run in runners.items():
            time.sleep(0.05)  # the last runner's threads stop spinning
            started = time.perf_counter()
            run()
            if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
                torch.cuda.synchronize()
            times[name].append(time.perf_counter() - started)
    return {name: median(some[warm_up:]) for name, some in times.items()}
