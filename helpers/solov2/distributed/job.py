"""A job of many videos: what is left to do, the work, and one results file."""

import json
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

from filelock import FileLock, Timeout
from tqdm.contrib.logging import logging_redirect_tqdm

from helpers.assets import PERSON_WEIGHTS
from helpers.base.cache import content_digest
from helpers.base.files import check_output_file, check_output_folder
from helpers.base.scratch import scratch_folder
from helpers.engines.plan_files import read_sidecar
from helpers.errors import InputError, LabError
from helpers.solov2.choices import GPU_BATCH
from helpers.solov2.distributed.actor import Task
from helpers.solov2.distributed.cluster import ray_workers, require_ray
from helpers.solov2.distributed.naming import name_videos, output_name, place_videos
from helpers.solov2.distributed.pool import WorkerPool
from helpers.solov2.distributed.processes import local_workers
from helpers.solov2.distributed.receipts import Counts, Ledger, Video
from helpers.solov2.distributed.workers import Workers, share_out
from helpers.solov2.pipeline.loop import Summary, progress_bar
from helpers.solov2.pipeline.results import Destination, open_results
from helpers.video import read_video


@dataclass
class Job:
    """`model` is for `open_segmenter`; its batch may be None. `options` is for `segment_video`."""

    sources: list[Path]
    folder: Path | None
    results: Destination
    model: dict[str, Any]
    options: dict[str, Any]
    workers: int | None = None
    address: str | None = None
    done: dict[str, Counts] = field(default_factory=dict, init=False)
    failed: list[str] = field(default_factory=list, init=False)

    def run(self) -> Summary:
        if self.address:
            require_ray()
        start, named = time.perf_counter(), name_videos(self.sources)
        if repeats := len(self.sources) - len(named):
            print(f"Passed over {repeats} of the inputs, as listed before.", file=sys.stderr)
        self._check_outputs([self.folder / output_name(name) for name in named] if self.folder else [])
        try:
            with self._ledger() as ledger:
                self._finish(named, ledger)
        except KeyboardInterrupt:
            print(f"Stopped. Videos done: {len(self.done)}. The same command does the rest.", file=sys.stderr)
            raise
        done = self.done.values()
        losses = [counts.damage for counts in done if counts.damage]
        if self.failed:
            losses.append(f"Left out {', '.join(self.failed)}, for the reasons above.")
            print(f"trtlab: {losses[-1]}", file=sys.stderr)
        frames, instances = sum(counts.frames for counts in done), sum(counts.instances for counts in done)
        return Summary(frames, instances, time.perf_counter() - start, {}, losses=losses)

    def _finish(self, named: dict[str, Path], ledger: Ledger) -> None:
        videos = place_videos(named, ledger.receipts.values(), self.folder)
        self._check_outputs([video.output for video in videos if video.output])
        for name, video in zip(named, videos, strict=True):
            if name != video.name and video.name not in ledger.receipts:
                print(f"{video.source} is named {video.name}, since {name} is taken.", file=sys.stderr)
        self.done = {video.name: counts for video in videos if (counts := ledger.finished(video))}
        if self.done:
            print(f"{len(self.done)} of {len(videos)} videos were done before.")
        for damage in filter(None, (counts.damage for counts in self.done.values())):
            print(damage, file=sys.stderr)
        if lengths := self._lengths([video for video in videos if video.name not in self.done]):
            self._segment([video for video in videos if video.name in lengths], lengths, ledger)
        if not self.done:
            raise LabError("None of the videos could be used, so nothing was written.")
        with open_results(self.results) as stream:
            if stream:
                kept = self._keep_earlier_lines(ledger, stream)
                for name in (*kept, *(video.name for video in videos if video.name in self.done)):
                    if file := ledger.lines_of(name):
                        with file.open(encoding="utf-8") as lines:
                            shutil.copyfileobj(lines, stream)
                stream.flush()

    def _keep_earlier_lines(self, ledger: Ledger, stream: TextIO) -> list[str]:
        """Copy what the results file has of this folder's other videos.

        Returns the videos that were finished for this file, never reached it, and have gone since.
        """
        others = {name: receipt for name, receipt in ledger.receipts.items() if name not in self.done}
        if not (others and self._results_file):
            return []
        copied = set()
        with (
            suppress(FileNotFoundError),
            self._results_file.open(encoding="utf-8-sig", errors="replace") as old,
        ):
            for line in old:
                with suppress(ValueError, LookupError, TypeError):
                    if (name := json.loads(line)["source"]) in others:
                        copied.add(name)
                        stream.write(line.rstrip("\n") + "\n")
        if copied:
            print(f"Kept the results of {_count(len(copied), 'earlier video')}.")
        return [
            name
            for name, receipt in others.items()
            if name not in copied and receipt.results_file == ledger.results_file and receipt.input_is_gone
        ]

    @property
    def _results_file(self) -> Path | None:
        return Path(self.results) if isinstance(self.results, str | Path) else None

    def _check_outputs(self, outputs: list[Path]) -> None:
        if self.folder:
            check_output_folder(self.folder)
        inputs = (*self.sources, self.folder, self.model["weights"], self.model["engine"])
        taken = {_identity(Path(file)) for file in inputs if file}
        for output in filter(None, (*outputs, self._results_file)):
            if _identity(output) in taken:
                raise InputError(
                    f"{output} is also used for something else in this job. Choose another output."
                )
            taken.add(_identity(output))
            if output.exists() or output == self._results_file:
                check_output_file(output)

    @contextmanager
    def _ledger(self) -> Iterator[Ledger]:
        # The batch and the decoder change only the speed.
        settings = {name: value for name, value in self.model.items() if name != "batch"}
        engine = self.model["engine"]
        weights = self.model["weights"] or (None if engine else PERSON_WEIGHTS)
        settings["weights"], settings["engine"] = (
            file and content_digest(file) for file in (weights, engine)
        )
        if engine and (sidecar := read_sidecar(engine)) and sidecar.metadata:
            settings["metadata"] = sidecar.metadata  # The class names and the threshold.
        settings["frames"] = self.options["frames"]
        with ExitStack() as stack:
            if self.folder:
                place = self.folder / ".trtlab"
            elif file := self._results_file:
                place = file.with_name(f".{file.name}.trtlab")
            else:
                place = stack.enter_context(scratch_folder(Path.cwd()))
            try:
                stack.enter_context(FileLock(place / "lock", timeout=0))
            except Timeout:
                raise InputError(
                    f"Another job is at work in {place}. Wait for it, or choose another output."
                ) from None
            yield Ledger(place, settings, bool(self.results), self._results_file)

    def _lengths(self, videos: list[Video]) -> dict[str, int | None]:
        """The frames to expect of each video that opens."""
        lengths = {}
        for video in videos:
            try:
                with read_video(video.source) as reader:
                    limits = reader.expected_frames or reader.estimated_frames, self.options["frames"]
                lengths[video.name] = min(filter(None, limits), default=None)
            except (InputError, OSError) as error:
                self._fail(video, str(error))
        return lengths

    def _segment(self, videos: list[Video], lengths: dict[str, int | None], ledger: Ledger) -> None:
        by_name, before = {video.name: video for video in videos}, set(self.done)
        # The largest first, or one might be left to run alone at the end.
        tasks = [
            Task(video.name, video.source.absolute(), video.output, ledger.results_of(video))
            for video in sorted(videos, key=lambda video: video.stamp or (), reverse=True)
        ]
        total = sum(filter(None, lengths.values())) if all(lengths.values()) else None
        with (
            self._pool(len(tasks), ledger.folder) as pool,
            progress_bar(total) as bar,
            logging_redirect_tqdm(),
        ):
            frames = 0

            def show_progress() -> None:
                ended = len(self.done) - len(before)
                bar.set_description_str(" and ".join(sorted(pool.backends)), refresh=False)
                bar.set_postfix_str(f"{ended} of {len(tasks)} videos", refresh=False)
                if change := frames + sum(pool.frames_under_way.values()) - bar.n:
                    bar.update(change)

            for task, (result, warnings) in pool.run(tasks, show_progress):
                for warning in warnings:
                    bar.write(warning, file=sys.stderr)
                if isinstance(result, Counts):
                    ledger.enter(by_name[task.name], result, task.output, task.results)
                    self.done[task.name] = result
                    frames += result.frames
                else:
                    bar.clear()
                    self._fail(by_name[task.name], result)
                if bar.total:
                    bar.total += getattr(result, "frames", 0) - (lengths[task.name] or 0)

    @contextmanager
    def _pool(self, videos: int, folder: Path) -> Iterator[WorkerPool]:
        use_gpus = self.model["backend"] != "ort-cpu"
        place: AbstractContextManager[Workers]
        place = ray_workers(self.address) if self.address else local_workers(use_gpus)
        with scratch_folder(folder) as scratch, place as workers:
            share = share_out(workers.resources(), self.workers, videos, use_gpus)
            where = "Ray" if self.address else "this machine"
            model = self.model | {name: _for_workers(self.model[name]) for name in ("weights", "engine")}
            model["precision"] = model["precision"] or "auto"
            if model["batch"] is None:
                model["batch"] = GPU_BATCH if share.gpus and not model["engine"] else 1
            gpu = f" and {share.gpus:.0%} of a GPU" if share.gpus else ""
            decoding = ", decoding on NVDEC" if self.options["decoder"] == "nvdec" else ""
            print(
                f"Segmenting {_count(videos, 'video')} on {where}: {_count(share.workers, 'worker')}, "
                f"each with {_count(share.threads, 'thread')}{gpu}{decoding}",
                flush=True,
            )
            pool = WorkerPool(workers, share, scratch, model, self.options)
            try:
                yield pool
            finally:
                pool.shut_down()

    def _fail(self, video: Video, cause: str) -> None:
        self.failed.append(video.name)
        named = cause if str(video.source) in cause else f"{video.source}: {cause}"
        print(f"trtlab: {named}", file=sys.stderr)


def _identity(file: Path) -> object:
    """The same for two names of one file, and for names that a disk which ignores case would confuse."""
    if file.exists():
        return file.stat().st_dev, file.stat().st_ino
    return str(file.resolve()).casefold()


def _for_workers(file_or_name: Path | None) -> Path | None:
    return file_or_name.absolute() if file_or_name and file_or_name.exists() else file_or_name


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
