"""The two stages of recall, and their parallel execution over batches of cues."""

import contextlib
import functools

import numpy as np
from threadpoolctl import ThreadpoolController

from conca.hopfield.dynamics import RecallOptions, RecallStatus, UpdateBatch, run_updates
from conca.hopfield.network import Network
from conca.runtime.executor import Task, ThreadExecutor, get_thread_count
from conca.runtime.progress import ProgressReporter, track_progress

# The stage numbers are part of the random seeds.
_CLAMPED_STAGE = 0
_FREE_STAGE = 1


@functools.cache
def _get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()


def limit_blas_threads(
    n_jobs: int | None, batch_count: int = 1
) -> contextlib.AbstractContextManager:
    """Limit BLAS to `n_jobs` threads, or to one thread if several batches run concurrently."""
    if n_jobs is None and batch_count <= 1:
        return contextlib.nullcontext()
    thread_count = 1 if batch_count > 1 else get_thread_count(n_jobs)
    return _get_threadpool_controller().limit(limits=thread_count, user_api="blas")


def recall_batch(
    network: Network,
    rows: np.ndarray,
    unknown_mask: np.ndarray | None,
    options: RecallOptions,
    *,
    batch_index: int = 0,
    trajectory: list[np.ndarray] | None = None,
) -> Task[np.ndarray]:
    """Recall one batch of `rows` in place, yielding its progress, and return the `RecallStatus`es.

    If `trajectory` is given, the states of the first row are appended to it.
    """
    needs_final_state_only = not options.clamp_known_cells and trajectory is None
    if unknown_mask is None or not unknown_mask.any() or not needs_final_state_only:
        task = _run_stages(network, rows, unknown_mask, options, batch_index, trajectory)
        return (yield from task)
    statuses = np.full(len(rows), RecallStatus.CONVERGED, np.int8)
    is_pending = ~network.retrieve_directly(rows, unknown_mask)
    if is_pending.any():
        pending_rows = rows[is_pending]
        statuses[is_pending] = yield from _run_stages(
            network, pending_rows, unknown_mask[is_pending], options, batch_index
        )
        rows[is_pending] = pending_rows
    return statuses


def _run_stages(
    network: Network,
    rows: np.ndarray,
    unknown_mask: np.ndarray | None,
    options: RecallOptions,
    batch_index: int,
    trajectory: list[np.ndarray] | None = None,
) -> Task[np.ndarray]:
    """Update the unknown cells of `rows` with the known cells clamped, and then all cells."""
    statuses = np.zeros(len(rows), np.int8)
    stage_masks: dict[int, np.ndarray | None] = {}
    if unknown_mask is not None and unknown_mask.any():
        network.initialize_unknown_cells(rows, unknown_mask)
        if not network.has_exact_initialization:
            stage_masks[_CLAMPED_STAGE] = unknown_mask
    if not options.clamp_known_cells:
        stage_masks[_FREE_STAGE] = None

    if trajectory is not None:
        trajectory.append(rows.copy())
    for stage, free_mask in stage_masks.items():
        # All batches use the same sweep orders, so a cue's result does not depend on its batch.
        order_rng = np.random.default_rng([options.seed, stage])
        noise_rng = np.random.default_rng([options.seed, stage, 1 + batch_index])
        batch = UpdateBatch(rows, free_mask, options, order_rng, noise_rng)
        yield from run_updates(batch, network.iterate_updates(batch), statuses, trajectory)
    return statuses


def recall_rows(
    network: Network,
    rows: np.ndarray,
    unknown_mask: np.ndarray | None,
    options: RecallOptions,
    n_jobs: int | None,
) -> np.ndarray:
    """Recall `rows` in place on up to `n_jobs` threads, and return each row's `RecallStatus`."""
    thread_count = get_thread_count(n_jobs)
    if not len(rows):
        return np.zeros(0, np.int8)
    batches = network.create_batch_slices(len(rows))

    def create_task(batch_index: int) -> Task[np.ndarray]:
        batch = batches[batch_index]
        batch_mask = None if unknown_mask is None else unknown_mask[batch]
        return recall_batch(network, rows[batch], batch_mask, options, batch_index=batch_index)

    batch_indices = range(len(batches))
    with limit_blas_threads(n_jobs, len(batches)), track_progress("recalling") as report_progress:
        if thread_count > 1 and len(batches) > 1:
            executor = ThreadExecutor(thread_count)
            return np.concatenate(executor.run_tasks(create_task, batch_indices, report_progress))
        # Starting a thread pool would take longer than the recall of a few small cues.
        statuses = []
        for batch_index in batch_indices:
            fraction = batch_index / len(batches)
            statuses.append(_run_with_progress(create_task(batch_index), report_progress, fraction))
        return np.concatenate(statuses)


def _run_with_progress(
    task: Task[np.ndarray], report_progress: ProgressReporter, fraction: float
) -> np.ndarray:
    """Run `task` on this thread, and report `fraction` after each step. A reporter may cancel."""
    try:
        while True:
            next(task)
            report_progress(fraction)
    except StopIteration as completion:
        return completion.value
