"""Workers, whether child processes or Ray's actors: their share of the cores and GPUs, and their protocol."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from helpers.errors import LabError

if TYPE_CHECKING:
    from helpers.solov2.distributed.actor import Outcome, Task

_CORES_A_WORKER = 4  # By default, as is the next.
_WORKERS_A_GPU = 2  # Each takes about 2 GiB, and many cards have 8 or less.
_MOST_THREADS = 16


class WorkerResources(NamedTuple):
    """What each of `workers` gets."""

    workers: int
    cpus: float
    gpus: float

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))


def share_out(
    nodes: Sequence[Mapping[str, float]], workers: int | None, videos: int, use_gpus: bool
) -> WorkerResources:
    """`nodes` holds each node's resources, as Ray names them."""
    gpus = sum(node.get("GPU", 0) for node in nodes) if use_gpus else 0
    cores = [int(node.get("CPU", 0)) for node in nodes if node.get("GPU") or not gpus]
    total = max(1, sum(cores))  # A cluster that scales itself may have no workers' nodes yet.
    if workers is None:
        workers = max(1, int(gpus), min(total // _CORES_A_WORKER, int(gpus) * _WORKERS_A_GPU or total))
    workers = min(workers, videos)

    def fraction(of: float) -> float:
        return math.floor(10_000 / math.ceil(workers / of)) / 10_000  # Ray counts in such steps.

    fitting = (n for n in range(_MOST_THREADS, 0, -1) if sum(count // n for count in cores) >= workers)
    return WorkerResources(workers, next(fitting, fraction(total)), fraction(gpus) if gpus else 0)


class Failure(NamedTuple):
    """The worker has died, or raised."""

    cause: str
    refusal: LabError | OSError | None = None
    """An error that another worker would meet too."""

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        refusal = error if isinstance(error, LabError | OSError) else None
        return cls(f"{type(error).__name__}: {error}", refusal)


class Workers(Protocol):
    """No call but `news` waits for a worker. The arguments and the news are those of `actor.Worker`."""

    def resources(self) -> list[dict[str, float]]:
        """Each node's cores and GPUs, as Ray names them."""

    def start(self, share: WorkerResources, *for_load: Any) -> Any:
        """A new worker, which loads the model."""

    def assign(self, worker: Any, task: "Task", options: dict[str, Any]) -> None: ...

    def news(self, seconds: float) -> list[tuple[Any, "str | int | Outcome | Failure"]]:
        """What workers have said, after a wait of at most this long for the first."""

    def kill(self, worker: Any) -> None: ...
