"""From a 720p file to an annotated H.264 file."""

import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import av
import numpy as np
import psutil
import torch

from helpers.assets import DEMO_VIDEO
from helpers.runner import Runner
from helpers.solov2 import open_segmenter, segment_video
from helpers.video import read_video
from helpers.video.writing import QUICK_THREADS

FRAMES = 2000
_CLIP_FRAMES = 100
_BATCH = 8


def measure() -> None:
    with tempfile.TemporaryDirectory() as folder:
        once, short, long, output = (Path(folder, f"{name}.mp4") for name in ("once", "short", "long", "out"))
        _transcode(DEMO_VIDEO, once, "veryfast")
        _repeat(once, short, FRAMES // 10 // _CLIP_FRAMES)
        _repeat(once, long, FRAMES // _CLIP_FRAMES)

        print(f"\n1280x720 file to file, {FRAMES} frames")
        segmenter = open_segmenter(backend="tensorrt", batch=_BATCH)
        summary = segment_video(segmenter, short, output, progress=False)
        with read_video(output) as written:
            assert sum(1 for _ in written) == summary.frames == FRAMES // 10
        assert summary.instances > 4 * summary.frames
        _report("Ours", lambda: segment_video(segmenter, long, output, progress=False).frames)
        _report(
            "Ours, in RGB",
            lambda: segment_video(segmenter, long, output, yuv=False, progress=False).frames,
            runs=1,
        )
        _report("Decode and encode alone", lambda: _transcode(long, output, "ultrafast"))
        eager = open_segmenter(backend="torch")
        eager(np.zeros((720, 1280, 3), np.uint8))  # Warm up.
        _report(
            f"The textbook loop ({_CLIP_FRAMES} frames)",
            lambda: _textbook_loop(eager.runner, once, output),
            runs=1,
        )
        for overlap in (False, True):
            summary = segment_video(segmenter, short, output, overlap=overlap, progress=False)
            stages = (f"{name} {1000 * s / summary.frames:.2f}" for name, s in summary.stage_seconds.items())
            print(f"  ms a frame, {'overlapped' if overlap else 'each alone'}: {', '.join(stages)}")

        print("\nA new process, with the caches full")
        for source in (short, long):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                print(process.submit(_fresh_start, source, output).result(), flush=True)


def _report(name: str, job: Callable[[], int], runs: int = 3) -> None:
    rates = []
    for _ in range(runs):
        start = time.perf_counter()
        rates.append(job() / (time.perf_counter() - start))
    print(
        f"  {name:<38} {statistics.median(rates):6.0f} frames/s  ({min(rates):.0f} to {max(rates):.0f})",
        flush=True,
    )


def _transcode(source: Path, output: Path, preset: str) -> int:
    """Nothing but the codecs: the frames stay in YUV."""
    with av.open(source) as reader, av.open(output, "w") as writer:
        stream = writer.add_stream("libx264", 10, {"preset": preset, "crf": "23"}, width=1280, height=720)
        assert isinstance(stream, av.VideoStream)
        reader.streams.video[0].thread_type = stream.thread_type = "AUTO"
        stream.codec_context.thread_count = QUICK_THREADS
        count = 0
        for frame in reader.decode(video=0):
            frame.pict_type = av.video.frame.PictureType.NONE
            writer.mux(stream.encode(frame))
            count += 1
        writer.mux(stream.encode(None))
    return count


def _repeat(source: Path, output: Path, times: int) -> None:
    with av.open(source) as reader, av.open(output, "w") as writer:
        original = reader.streams.video[0]
        stream = writer.add_stream_from_template(original)
        for turn in range(times):
            reader.seek(0)
            for packet in reader.demux(original):
                if packet.dts is not None and packet.pts is not None and original.duration:
                    packet.pts += turn * original.duration
                    packet.dts += turn * original.duration
                    packet.stream = stream
                    writer.mux(packet)


def _textbook_loop(runner: Runner, source: Path, output: Path) -> int:
    """OpenCV reads, the eager model runs, NumPy draws, OpenCV writes (MPEG-4: its wheels have no H.264)."""
    import cv2

    reader = cv2.VideoCapture(str(source))
    writer = cv2.VideoWriter(str(output), cv2.VideoWriter.fourcc(*"mp4v"), 10, (1280, 720))
    colours = np.random.default_rng(0).integers(0, 256, (100, 3))
    count = 0
    while (frame := reader.read()[1]) is not None:
        square = np.full((1, 704, 704, 3), 114, np.uint8)
        square[0, :396] = cv2.resize(frame, (704, 396))[..., ::-1]
        outputs = runner({"image": torch.from_numpy(square)})
        masks = outputs["masks"][outputs["scores"] > 0.5].cpu().numpy()
        for probabilities, colour in zip(masks, colours, strict=False):
            mask = cv2.resize(probabilities[:99], (1280, 720)) > 0.5
            frame[mask] = frame[mask] * 0.5 + colour * 0.5
        writer.write(frame)
        count += 1
    writer.release()
    return count


def _fresh_start(source: Path, output: Path) -> str:
    start = time.perf_counter()
    segmenter = open_segmenter(backend="tensorrt", batch=_BATCH)
    with read_video(source) as clip:
        segmenter(next(iter(clip)).pixels)
    first = time.perf_counter() - start
    frames = segment_video(segmenter, source, output, progress=False).frames
    host, gpu = psutil.Process().memory_info().rss / 2**20, torch.cuda.max_memory_allocated() / 2**20
    return (
        f"  {frames:5} frames: the first after {first:.2f} s; "
        f"{host:.0f} MiB host at the end, {gpu:.0f} MiB peak of GPU tensors"
    )
