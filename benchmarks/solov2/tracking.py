"""Our tracker beside Roboflow's: pip install trackers, then python -m benchmarks.solov2.tracking.

Every tracker gets the same boxes, whose identities are known, so only the association is scored.
"""

import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import supervision
import trackers
from trackers.eval.clear import compute_clear_metrics
from trackers.eval.identity import compute_identity_metrics

from helpers.solov2.pipeline.tracking import Tracker

Clip = list[np.ndarray]
"""For each frame, rows of identity, left, top, width and height."""
Step = Callable[[np.ndarray], Any]
_WALKERS = Path(__file__).parents[2] / "tests/solov2/pipeline/walkers_boxes.csv"


def ours() -> Step:
    tracker = Tracker()
    return lambda boxes: tracker.identify(boxes.tolist(), ["person"] * len(boxes))


def theirs(kind: type, **settings: Any) -> Step:
    tracker = kind(**settings)

    def step(boxes: np.ndarray) -> np.ndarray:
        corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]).astype(float)
        given = supervision.Detections(
            corners, confidence=np.ones(len(boxes)), class_id=np.arange(len(boxes))
        )
        found, tracks = tracker.update(given), np.full(len(boxes), -1)
        if len(found):
            tracks[found.class_id] = found.tracker_id  # They may come back in another order.
        return tracks

    return step


def contenders() -> dict[str, Callable[[], Step]]:
    """Each of theirs at its defaults, and as lenient as ours: a track at once, and a match at IoU 0.1."""
    found: dict[str, Callable[[], Step]] = {"ours": ours}
    for kind, iou, settings in [
        (trackers.SORTTracker, "minimum_iou_threshold", {}),
        (trackers.ByteTrackTracker, "minimum_iou_threshold", {}),
        (trackers.OCSORTTracker, "minimum_iou_threshold", {}),
        (trackers.BoTSORTTracker, "minimum_iou_threshold_first_assoc", {"enable_cmc": False}),
        (trackers.CBIoUTracker, "minimum_iou_threshold_first_assoc", {}),
    ]:
        found[kind.__name__] = partial(theirs, kind, **settings)
        found[f"{kind.__name__}, lenient"] = partial(
            theirs, kind, minimum_consecutive_frames=1, **settings, **{iou: 0.1}
        )
    return found


def walkers() -> dict[str, list[Clip]]:
    rows = np.loadtxt(_WALKERS, int, delimiter=",", skiprows=1)
    clip, random = [rows[rows[:, 0] == frame, 1:] for frame in range(100)], np.random.default_rng(0)
    return {
        "The demo clip, forwards and backwards": [clip, clip[::-1]],
        "Every second frame": [clip[start::2][::way] for start in (0, 1) for way in (1, -1)],
        "A fifth of the boxes dropped": [[f[random.random(len(f)) > 0.2] for f in clip] for _ in range(5)],
    }


def score(start: Callable[[], Step], clips: list[Clip]) -> str:
    idf1, switches, seconds = [], 0, 0.0
    for clip in clips:
        step, began = start(), time.thread_time()
        tracks = [np.array(step(frame[:, 1:]), int) for frame in clip]
        seconds += time.thread_time() - began
        # A box with no track yet, -1, counts as missed.
        judged = (
            [f[:, 0] for f in clip],
            [t[t >= 0] for t in tracks],
            [np.eye(len(t))[:, t >= 0] for t in tracks],
        )
        idf1.append(compute_identity_metrics(*judged)["IDF1"])
        switches += compute_clear_metrics(*judged)["IDSW"]
    frame_ms = 1000 * seconds / sum(map(len, clips))
    return f"IDF1 {np.mean(idf1):.3f}  {switches:3} ID switches  {frame_ms:.2f} ms of CPU time a frame"


if __name__ == "__main__":
    print(f"trackers {version('trackers')}")
    for case, clips in walkers().items():
        print(f"{case}: {len(np.unique(np.concatenate(clips[0])[:, 0]))} people")
        for name, start in contenders().items():
            print(f"  {name:<26} {score(start, clips)}", flush=True)
