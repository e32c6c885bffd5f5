"""trtlab segment"""

import argparse
import os
import sys
from contextlib import redirect_stdout
from pathlib import Path

from helpers.base.files import check_output_file, check_output_folder, existing_file, refuse_overwriting
from helpers.base.gpu import gpu_usable
from helpers.base.interrupts import held_interrupts
from helpers.cli.options.segmenter import (
    add_model_options,
    local_path,
    model_arguments,
    not_url,
    segmenter_from,
)
from helpers.errors import InputError
from helpers.solov2.distributed.job import Job
from helpers.solov2.inference.segmenter import GPU_BATCH
from helpers.solov2.pipeline.files import DECODERS, Summary, segment_images, segment_video
from helpers.solov2.pipeline.live import segment_stream
from helpers.solov2.pipeline.results import Destination
from helpers.video import read_video
from helpers.video.images import BadImageError, check_image, check_image_name, images_in, is_image
from helpers.video.live import open_stream
from helpers.video.sources import Source, stream_source
from helpers.video.writing import VIDEO_SUFFIXES, check_video_name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="videos, an image, a folder of images, a stream's URL, or a camera such as camera:0",
    )
    written = parser.add_mutually_exclusive_group()
    written.add_argument(
        "-o",
        "--output",
        type=local_path,
        help="default: INPUT-segmented, in the current folder; for several videos, the folder segmented",
    )
    written.add_argument("--no-video", action="store_true", help="write only --results, which is faster")
    parser.add_argument(
        "--results",
        type=not_url,
        metavar="FILE",
        help="write each instance as a line of JSON; - is standard output",
    )
    parser.add_argument(
        "--score-threshold",
        type=float,
        metavar="T",
        help="default: the model's own, which is 0.65 for the shipped one and 0.5 for others",
    )
    parser.add_argument(
        "--batch", type=int, help=f"frames at once (default: {GPU_BATCH} for a video file on a GPU, or 1)"
    )
    parser.add_argument(
        "--decoder", choices=DECODERS, default="pyav", help="nvdec decodes on the GPU (default: %(default)s)"
    )
    parser.add_argument(
        "--frames", type=_count, metavar="N", help="stop after N frames of each video or stream"
    )
    parser.add_argument(
        "--workers",
        type=_count,
        metavar="N",
        help="videos at once, on Ray (default: one for each four cores)",
    )
    parser.add_argument("--ray", metavar="ADDRESS", help="join this Ray cluster (default: start a local Ray)")
    add_model_options(parser)


def _count(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"give a whole number above 0, not {text}")
    return int(text)


def execute(options: argparse.Namespace) -> int:
    if options.results != "-":
        return _segment(options, options.results)
    results = sys.stdout
    with redirect_stdout(sys.stderr):
        return _segment(options, results)


def _segment(options: argparse.Namespace, results: Destination) -> int:
    if options.no_video and not results:
        raise InputError("With --no-video, give --results FILE, or nothing would be written.")
    streams = [stream for stream in map(stream_source, options.inputs) if stream]
    if len(options.inputs) > 1 or options.workers or options.ray:
        if streams:
            raise InputError(f"{streams[0].name} needs a command of its own, without --workers or --ray.")
        return _segment_many(list(map(Path, options.inputs)), options, results)
    if streams:
        return _segment_stream(streams[0], options, results)
    return _segment_one(Path(options.inputs[0]), options, results)


def _segment_many(sources: list[Path], options: argparse.Namespace, results: Destination) -> int:
    for source in sources:
        if source.is_dir() or not _is_video(source):
            raise InputError(
                f"{source} is not a video. Give images as one folder, without --workers or --ray."
            )
    folder = None if options.no_video else options.output or Path("segmented")
    if folder and folder.suffix.lower() in VIDEO_SUFFIXES and not folder.is_dir():
        raise InputError(f"With several videos, --workers or --ray, -o names a folder, not {folder}.")
    model = model_arguments(options) | {"score_threshold": options.score_threshold, "batch": options.batch}
    for_each = {"decoder": options.decoder, "frames": options.frames}
    job = Job(sources, folder, results or None, model, for_each, options.workers, options.ray)
    try:
        job.run()
    except KeyboardInterrupt:
        print(f"Stopped. Videos done: {len(job.done)}. The same command does the rest.", file=sys.stderr)
        raise
    frames, instances = map(sum, zip(*job.done.values(), strict=True))
    videos = len(job.done) + len(job.failed)
    written = folder or options.results
    print(
        f"Wrote {written}: {instances} instances in {frames} frames, from {len(job.done)} of {videos} videos"
    )
    if job.failed:
        print(f"trtlab: Left out {', '.join(job.failed)}, for the reasons above.", file=sys.stderr)
    return 1 if job.failed else 0


def _segment_stream(source: Source, options: argparse.Namespace, results: Destination) -> int:
    if options.decoder != "pyav":
        raise InputError("--decoder is for video files.")
    output = None if options.no_video else options.output or Path(f"{source.stem}-segmented.mp4")
    if output:
        refuse_overwriting(output, options.weights, options.engine)
        check_output_file(output)
        check_video_name(output)
    _check_results(results, output, options.weights, options.engine)
    segmenter = segmenter_from(
        options, options.score_threshold, 1 if options.batch is None else options.batch
    )
    with open_stream(source) as stream:
        segmenter.prepare(*stream.frame_shape())
        with held_interrupts() as stops:
            print(
                f"Segmenting {source.name} on {segmenter.runner.backend}. Ctrl-C stops it and saves.",
                flush=True,
            )
            summary = segment_stream(
                segmenter, stream, output, results, frames=options.frames, should_stop=lambda: bool(stops)
            )
            _report(summary, output or options.results)
            if stream.video.is_live:
                print(f"Late frames dropped: {stream.dropped}. Reconnections: {stream.reconnections}.")
    return 0


def _segment_one(source: Path, options: argparse.Namespace, results: Destination) -> int:
    for_videos = options.no_video or options.frames or options.decoder != "pyav"
    if for_videos and (source.is_dir() or not _is_video(source)):
        raise InputError("--frames, --no-video and --decoder are for videos.")
    if options.no_video:
        output = None
        with read_video(source):
            images = {}
    else:
        output = options.output or _default_output(source)
        refuse_overwriting(output, source, options.weights, options.engine)
        images = _check_files(source, output)
    _check_results(results, source, output, options.weights, options.engine, *images, *images.values())

    batch = options.batch
    if batch is None:
        on_gpu = gpu_usable() and options.backend != "ort-cpu"
        batch = GPU_BATCH if on_gpu and not (images or options.engine) else 1
    segmenter = segmenter_from(options, options.score_threshold, batch)
    decoding = ", decoding on NVDEC" if options.decoder == "nvdec" else ""
    print(f"Segmenting {source} on {segmenter.runner.backend}{decoding}")
    faults = []

    def name_fault(error: BadImageError) -> None:
        faults.append(str(error))
        print(f"trtlab: {error}", file=sys.stderr)

    if images:
        summary = segment_images(
            segmenter, images, results, on_bad_image=name_fault if source.is_dir() else None
        )
    else:
        summary = segment_video(
            segmenter, source, output, results, decoder=options.decoder, frames=options.frames
        )
    _report(summary, output or options.results)
    if faults:
        print(f"trtlab: Left out {len(faults)} of {len(images)} images, as named above.", file=sys.stderr)
    return 1 if faults else 0


def _report(summary: Summary, written: object) -> None:
    rate = summary.frames_per_second
    print(f"Wrote {written}: {summary.instances} instances in {summary.frames} frames, {rate:.1f} frames/s")


def _check_results(results: Destination, *other_files: Path | None) -> None:
    if results and isinstance(results, str):
        refuse_overwriting(results, *other_files)
        check_output_file(results)


def _is_video(source: Path) -> bool:
    """A GIF alone is a video. In a folder it is an image."""
    return source.suffix.lower() == ".gif" or not is_image(source)


def _default_output(source: Path) -> Path:
    if source.is_dir():
        return Path(f"{source.resolve().name}-segmented")
    return Path(f"{source.stem}-segmented{'.mp4' if _is_video(source) else source.suffix}")


def _check_files(source: Path, output: Path) -> dict[Path, Path]:
    """Refuse bad files before the wait for an engine. Return each image with its output; none for a video."""
    if source.is_dir():
        return _check_folder(source, output)
    check_output_file(output)
    if _is_video(existing_file(source)):
        check_video_name(output)
        with read_video(source):
            return {}
    check_image(source)
    check_image_name(output)
    return {source: output}


def _check_folder(source: Path, output: Path) -> dict[Path, Path]:
    check_output_folder(output)
    images, others = images_in(source)
    outputs = {image: output / image.name for image in images}
    for copy in filter(os.path.lexists, outputs.values()):
        check_output_file(copy)
    if others:
        names = ", ".join(path.name + "/" * path.is_dir() for path in others)
        print(f"Passed over, as not images: {names}", file=sys.stderr)
    return outputs
