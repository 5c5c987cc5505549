"""Runs as one Ray Train job, with a progress bar. Only its workers import PyTorch, which takes seconds each time."""

import tempfile
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray.train
from ray.train.backend import Backend, BackendConfig
from ray.train.collective import barrier, broadcast_from_rank_zero
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from card.errors import UserError
from card.training import Stopped
from flows import cluster
from flows.progress import progress_bars
from flows.workspace.runs import Run

_RESTARTS = 2


class _SharedDevices(Backend):
    share_cuda_visible_devices = True


@dataclass
class _FileRendezvous(BackendConfig):
    """Workers meet through a file in the workspace. PyTorch's TCP store would listen on every interface."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedDevices


class _Trainer(DataParallelTrainer):
    _controller: Any = None

    def fit(self) -> Any:
        try:
            return super().fit()
        finally:
            # Left to exit by itself, the controller sometimes hangs, and outlives the cluster.
            if self._controller is not None:
                ray.kill(self._controller)

    def _register_sigint_handler(self, controller: Any) -> None:
        """Ray's handler would stay for good, and turn Ctrl-C into exit status 0."""
        self._controller = controller

    def _create_default_callbacks(self) -> list[Any]:
        # Each starts an actor. We use no Ray Data; and on an embedded Ray, which ends with us anyway,
        # the cleaner waits ten seconds for the API server that we do not start.
        unused = {"DatasetsCallback"} | ({"PlacementGroupCleanerCallback"} if cluster.is_embedded() else set())
        return [each for each in super()._create_default_callbacks() if type(each).__name__ not in unused]


def train_runs(runs: Sequence[Run], workers: int | None) -> None:
    """Carry out claimed runs, in order. A worker that dies is replaced, and goes on from the last checkpoint."""
    capacity = cluster.Capacity.of_cluster()
    workers = workers or max(1, min(capacity.gpus, *(run.plan.settings.train.batch_size for run in runs)))
    resources = capacity.for_each(workers)
    scaling = ray.train.ScalingConfig(num_workers=workers, use_gpu="GPU" in resources, resources_per_worker=resources)
    with progress_bars(runs):
        while True:
            before = _achieved(runs)
            if not (cause := _fit(runs, scaling)):
                break
            # Machines may fail any number of times in a long run, as long as it gets on in between.
            if any(run.error for run in runs) or _achieved(runs) == before:
                if not (failed := next(run for run in runs if run.result is None)).error:
                    # The cause may be a whole traceback; the run's record keeps it, and its last line is shown.
                    failed.fail(cause)
                    raise UserError(f"The run {failed.name} failed: {cause.strip().splitlines()[-1]}")
                break
    for run in runs:
        if cause := run.error:
            raise UserError(cause)
    if any(run.result is None for run in runs):
        raise KeyboardInterrupt


def _achieved(runs: Sequence[Run]) -> list[object]:
    return [(run.result, [path.stat().st_mtime_ns for path in run.checkpoints.files]) for run in runs]


def _fit(runs: Sequence[Run], scaling: Any) -> str | None:
    """Why Ray Train gave up, if it did."""
    with tempfile.TemporaryDirectory(prefix=".ray-", dir=runs[0].folder) as scratch:
        restarts = ray.train.FailureConfig(max_failures=_RESTARTS)
        trainer = _Trainer(
            _work,
            train_loop_config={"runs": runs, "scratch": scratch},
            backend_config=_FileRendezvous(),
            scaling_config=scaling,
            run_config=ray.train.RunConfig(name=runs[0].name, storage_path=scratch, failure_config=restarts),
        )
        try:
            trainer.fit()
        except ray.train.TrainingFailedError as error:
            return str(error)
    return None


def _work(config: dict[str, Any]) -> None:
    import torch
    import torch.distributed as dist
    from ray.train.torch import get_device

    from flows.worker import execute

    context, device, runs = ray.train.get_context(), get_device(), config["runs"]
    rank, workers = context.get_world_rank(), context.get_world_size()
    if any(run.error for run in runs):
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if workers > 1:
        meeting = broadcast_from_rank_zero(Path(config["scratch"], uuid.uuid4().hex))
        # Workers agree on the loss and the clock through the CPU, without waiting for the GPU.
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, store=dist.FileStore(str(meeting), workers), rank=rank, world_size=workers)
    for run in [run for run in runs if run.result is None]:
        try:
            execute(run, device)
        except Stopped:
            return
        except UserError as error:
            # Another attempt would end the same way. Only a restart frees workers that wait for this one.
            run.fail(str(error))
            if workers == 1:
                return
            raise
        barrier()
