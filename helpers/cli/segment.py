"""trtlab segment"""

import argparse
import importlib
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from helpers.base.cuda_start import starting_cuda
from helpers.cli.options.segmenter import add_model_options, local_path, model_arguments, not_url
from helpers.solov2.choices import DECODERS, GPU_BATCH
from helpers.solov2.distributed import processes

if TYPE_CHECKING:
    from helpers.solov2.segmenting import Outcome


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
        help="videos at once (default: one for each four cores)",
    )
    parser.add_argument("--ray", metavar="ADDRESS", help="run the workers on this Ray cluster, not here")
    trust = parser.add_mutually_exclusive_group()
    trust.add_argument(
        "--ca-file", type=local_path, metavar="PEM", help="trust this certificate, such as a camera's own"
    )
    trust.add_argument("--insecure", action="store_true", help="do not check a server's TLS certificate")
    parser.add_argument(
        "--tls-hostname", metavar="NAME", help="the name in the certificate, if that is not the URL's host"
    )
    add_model_options(parser)


def _count(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"give a whole number above 0, not {text}")
    return int(text)


@contextmanager
def head_start(options: argparse.Namespace) -> Iterator[None]:
    use_gpus, is_many = options.backend != "ort-cpu", len(options.inputs) > 1 or bool(options.workers)
    with ExitStack() as stack:
        if is_many and not options.ray:
            stack.enter_context(processes.head_start(options.workers, len(options.inputs), use_gpus))
        with starting_cuda(with_context=not is_many) if use_gpus and not options.ray else nullcontext():
            importlib.import_module("helpers.solov2.segmenting")
        yield


def execute(options: argparse.Namespace) -> int:
    from helpers.solov2.segmenting import Request, segment
    from helpers.video.streams.tls import Tls

    to_stdout = options.results == "-"
    request = Request(
        options.inputs,
        options.output,
        with_video=not options.no_video,
        results=sys.stdout if to_stdout else Path(options.results) if options.results else None,
        model=model_arguments(options) | {"score_threshold": options.score_threshold, "batch": options.batch},
        decoder=options.decoder,
        frames=options.frames,
        workers=options.workers,
        ray_address=options.ray,
        tls=Tls(options.ca_file, options.tls_hostname, verify=not options.insecure),
    )
    with redirect_stdout(sys.stderr if to_stdout else sys.stdout):
        _report(outcome := segment(request))
    if outcome.summary.interrupted:
        raise KeyboardInterrupt
    return 1 if outcome.summary.losses else 0


def _report(outcome: "Outcome") -> None:
    summary = outcome.summary
    ending = f"{summary.frames_per_second:.1f} frames/s"
    if outcome.videos:
        ending = "from {} of {} videos".format(*outcome.videos)
    print(
        f"Wrote {outcome.written or '-'}: {summary.instances} instances in {summary.frames} frames, {ending}"
    )
    if outcome.dropped_and_reconnections:
        print("Late frames dropped: {}. Reconnections: {}.".format(*outcome.dropped_and_reconnections))
    if summary.losses:
        print("trtlab: Part of the input was damaged or lost, as said above.", file=sys.stderr)
