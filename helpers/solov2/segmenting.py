"""`trtlab segment`: what kind of input it is, where its outputs go, and which pipeline does the work."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TextIO

from helpers.base.files import check_output_file, check_output_folder, existing_file, refuse_overwriting
from helpers.base.gpu import gpu_usable
from helpers.base.interrupts import held_interrupts
from helpers.errors import InputError
from helpers.solov2.choices import GPU_BATCH
from helpers.solov2.distributed.job import Job
from helpers.solov2.inference.segmenter import Segmenter, open_segmenter
from helpers.solov2.pipeline.images import segment_images
from helpers.solov2.pipeline.loop import Summary
from helpers.solov2.pipeline.recording import free_names
from helpers.solov2.pipeline.videos import segment_video
from helpers.video import read_video
from helpers.video.images import check_image, check_image_name, images_in, is_image
from helpers.video.streams.sources import Source, stream_source
from helpers.video.streams.tls import Tls
from helpers.video.writing import VIDEO_SUFFIXES, check_video_name


@dataclass(frozen=True)
class Request:
    inputs: list[str]
    output: Path | None
    """None for the default."""
    with_video: bool
    results: Path | TextIO | None
    model: dict[str, Any]
    """For `open_segmenter`. A batch of None is chosen here."""
    decoder: str = "pyav"
    frames: int | None = None
    workers: int | None = None
    ray_address: str | None = None
    tls: Tls = field(default_factory=Tls)

    @property
    def results_file(self) -> Path | None:
        return self.results if isinstance(self.results, Path) else None


@dataclass
class Outcome:
    written: Path | None
    """The video, image or folder, or else the results file."""
    summary: Summary
    videos: tuple[int, int] | None = None
    """Of many: how many are done, and how many there are."""
    dropped_and_reconnections: tuple[int, int] | None = None
    """Of a live source."""


def segment(request: Request) -> Outcome:
    """Progress is shown on standard output, and each loss on standard error, as they happen."""
    if not (request.with_video or request.results):
        raise InputError("With --no-video, give --results FILE, or nothing would be written.")
    streams = [stream for stream in map(stream_source, request.inputs) if stream]
    if len(request.inputs) > 1 or request.workers or request.ray_address:
        if streams:
            raise InputError(f"{streams[0].name} needs a command of its own, without --workers or --ray.")
        return _many_videos(list(map(Path, request.inputs)), request)
    if streams:
        return _stream(replace(streams[0], tls=request.tls), request)
    source = Path(request.inputs[0])
    return _video(source, request) if _is_video(source) else _images(source, request)


def _many_videos(sources: list[Path], request: Request) -> Outcome:
    if other := next((source for source in sources if not _is_video(source)), None):
        raise InputError(f"{other} is not a video. Give images as one folder, without --workers or --ray.")
    folder = (request.output or Path("segmented")) if request.with_video else None
    if folder and folder.suffix.lower() in VIDEO_SUFFIXES and not folder.is_dir():
        raise InputError(f"With several videos, --workers or --ray, -o names a folder, not {folder}.")
    options = {"decoder": request.decoder, "frames": request.frames}
    job = Job(sources, folder, request.results, request.model, options, request.workers, request.ray_address)
    summary = job.run()
    return Outcome(folder or request.results_file, summary, (len(job.done), len(job.done) + len(job.failed)))


def _stream(source: Source, request: Request) -> Outcome:
    # A file need not wait for the network's libraries.
    from helpers.solov2.pipeline.live import segment_stream
    from helpers.video.streams.stream import open_stream

    if request.decoder != "pyav":
        raise InputError("--decoder is for video files.")
    output = _video_output(source.stem, request)
    source.tls.context()  # Refuses a bad --ca-file before the wait for a model.
    segmenter = _segmenter(request, batched=False)
    with open_stream(source) as stream:
        segmenter.prepare(*stream.frame_shape())
        files = [output, request.results_file]
        if not stream.connector.states_its_end:
            files = free_names(files)
        elif not request.output:
            files = [*free_names([output]), request.results_file]
        summary = None
        with suppress(KeyboardInterrupt), held_interrupts() as stops:
            backend, names = segmenter.runs_on, " and ".join(map(str, filter(None, files))) or "-"
            print(
                f"Segmenting {source.name} on {backend}, to {names}. Ctrl-C stops it and saves.", flush=True
            )
            results, frames = files[1] or request.results, request.frames
            summary = segment_stream(
                segmenter, stream, files[0], results, frames=frames, should_stop=lambda: bool(stops)
            )
            summary.interrupted = bool(stops)
    if not summary:  # The interrupt also ended the reader of a pipe.
        raise KeyboardInterrupt
    summary.losses = stream.losses
    counts = (stream.dropped, stream.reconnections) if stream.connector.is_live else None
    return Outcome(files[0] or files[1], summary, dropped_and_reconnections=counts)


def _video(source: Path, request: Request) -> Outcome:
    output = _video_output(source.stem, request, source)
    with read_video(source):  # Refuses a bad file before the wait for an engine.
        pass
    segmenter = _segmenter(request, batched=True)
    decoding = ", decoding on NVDEC" if request.decoder == "nvdec" else ""
    print(f"Segmenting {source} on {segmenter.runs_on}{decoding}")
    summary = segment_video(
        segmenter, source, output, request.results, decoder=request.decoder, frames=request.frames
    )
    return Outcome(output or request.results_file, summary)


def _images(source: Path, request: Request) -> Outcome:
    if not request.with_video or request.frames or request.decoder != "pyav":
        raise InputError("--frames, --no-video and --decoder are for videos.")
    stem, suffix = (source.resolve().name, "") if source.is_dir() else (source.stem, source.suffix)
    output = request.output or Path(f"{stem}-segmented{suffix}")
    refuse_overwriting(output, source, *_model_files(request))
    if source.is_dir():
        images = _folder_outputs(source, output)
    else:
        check_output_file(output)
        check_image(existing_file(source))
        check_image_name(output)
        images = {source: output}
    _check_results(request, source, output, *images, *images.values())
    segmenter = _segmenter(request, batched=False)
    print(f"Segmenting {source} on {segmenter.runs_on}")
    summary = segment_images(segmenter, images, request.results, skip_bad=source.is_dir())
    if bad := len(summary.losses):
        print(f"trtlab: Left out {bad} of {len(images)} images, as named above.", file=sys.stderr)
    return Outcome(output, summary)


def _folder_outputs(source: Path, output: Path) -> dict[Path, Path]:
    check_output_folder(output)
    images, others = images_in(source)
    outputs = {image: output / image.name for image in images}
    for copy in filter(os.path.lexists, outputs.values()):
        check_output_file(copy)
    if others:
        names = ", ".join(path.name + "/" * path.is_dir() for path in others)
        print(f"Passed over, as not images: {names}", file=sys.stderr)
    return outputs


def _video_output(stem: str, request: Request, source: Path | None = None) -> Path | None:
    output = (request.output or Path(f"{stem}-segmented.mp4")) if request.with_video else None
    if output:
        refuse_overwriting(output, source, *_model_files(request))
        check_output_file(output)
        check_video_name(output)
    _check_results(request, source, output)
    return output


def _check_results(request: Request, *other_files: Path | None) -> None:
    if file := request.results_file:
        refuse_overwriting(file, *other_files, *_model_files(request))
        check_output_file(file)


def _model_files(request: Request) -> list[Path | None]:
    return [request.model["weights"], request.model["engine"], request.tls.ca_file]


def _segmenter(request: Request, *, batched: bool) -> Segmenter:
    model: dict[str, Any] = request.model | {"precision": request.model["precision"] or "auto"}
    if model["batch"] is None:
        gains = batched and not model["engine"] and model["backend"] != "ort-cpu" and gpu_usable()
        model["batch"] = GPU_BATCH if gains else 1
    return open_segmenter(**model)


def _is_video(source: Path) -> bool:
    """A GIF alone is a video. In a folder it is an image."""
    return not source.is_dir() and (source.suffix.lower() == ".gif" or not is_image(source))
