"""What a stricter and a looser threshold would keep."""

from typing import NamedTuple

from labelmill.tasks.report.tally import STEPS, Tally

_STRICTER, _LOOSER = 0.75, 1.3  # of what is kept now


class Option(NamedTuple):
    threshold: float
    kept: int


def other_thresholds(tally: Tally, threshold: float) -> tuple[Option | None, Option | None]:
    """The thresholds that keep about a quarter less and a third more. None where a change makes no difference."""
    kept = [sum(count for own, count in tally.near_threshold.items() if own >= step) for step in range(STEPS)]
    now = min(STEPS - 1, round(threshold * STEPS))

    def nearest(steps: range, aim: float) -> Option | None:
        useful = [step for step in steps if kept[step] not in (0, kept[now])]
        step = min(useful, key=lambda step: abs(kept[step] - aim * kept[now]), default=None)
        return None if step is None else Option(step / STEPS, kept[step])

    return nearest(range(now + 1, STEPS), _STRICTER), nearest(range(now - 1, 0, -1), _LOOSER)
