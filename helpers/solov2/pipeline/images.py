"""Segmenting an image, or a folder of them."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from helpers.base.files import refuse_overwriting
from helpers.errors import LabError
from helpers.measure.timing import StageClock
from helpers.solov2.inference.segmenter import Segmenter
from helpers.solov2.pipeline.loop import Summary, progress_bar
from helpers.solov2.pipeline.results import Destination, open_results, result_lines
from helpers.solov2.pipeline.stages import Stages
from helpers.video.images import BadImageError, Page, read_pages, write_pages


def segment_images(
    segmenter: Segmenter,
    outputs: dict[Path, Path],
    results: Destination = None,
    *,
    skip_bad: bool = False,
) -> Summary:
    """`outputs` maps each image to the file for its annotated copy. Each page of an image is a frame.

    With `skip_bad`, an image that cannot be used is named on standard error, and the job goes on.
    """
    for source, output in outputs.items():
        refuse_overwriting(output, source)
    start, counts, losses = time.perf_counter(), [], []
    stages = Stages(segmenter, None, StageClock(wait_for_gpu=False), with_runs=bool(results), stills=True)
    with open_results(results, *outputs, *outputs.values()) as stream, progress_bar(len(outputs)) as bar:
        for source, output in outputs.items():
            try:
                counts += _segment_image(stages, source, output, stream)
            except BadImageError as error:
                if not skip_bad:
                    raise
                bar.clear()
                print(f"trtlab: {error}", file=sys.stderr)
                losses.append(str(error))
            bar.update()
        if not counts:
            raise LabError("None of the images could be used, so nothing was written.")
    return Summary(len(counts), sum(counts), time.perf_counter() - start, {}, losses=losses)


def _segment_image(stages: Stages, source: Path, output: Path, stream: TextIO | None) -> list[int]:
    """Return each page's number of instances. An image that fails halfway leaves no results."""
    counts, lines = [], []

    def annotated() -> Iterator[Page]:
        for number, page in enumerate(read_pages(source)):
            drawn, work = stages.annotate(page.pixels)
            counts.append(len(found := work.detections[0]))
            if stream:
                lines.append(
                    result_lines(source.name, number, work.batch.frame_shape, found, *work.run_lengths())
                )
            yield page._replace(pixels=drawn)

    write_pages(output, annotated())
    if stream:
        print("".join(lines), end="", file=stream, flush=True)
    return counts
