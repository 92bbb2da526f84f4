"""The training loop, which schedules stages and work items and sets the learning rate, for any method and device.

All training goes through `run_epochs`: new and resumed runs, `--init`, `infer`, and the check of a GPU.
"""

import math
import threading
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import filterfalse, islice
from typing import NamedTuple

from nbgraph.errors import ClusterError, WorkersGoneError
from nbgraph.options.training import Options
from nbgraph.system.console import log
from nbgraph.tables import RESIDENT, Arrays, Tables
from nbgraph.training import schedule
from nbgraph.training.checkpoints import Checkpoints, RunFolder, RunState
from nbgraph.training.objective import LossSums, Start, Worker, Workload
from nbgraph.training.parameters import Parameters, diverged
from nbgraph.training.plan import Plan
from nbgraph.training.progress import Progress, describe, no_progress
from nbgraph.training.ranker_fit import RankerFit
from nbgraph.training.schedule import Bucket, Stage
from nbgraph.training.trainers import LocalTrainers, StageQueue, Tick, Trainer, TrainerPool, run_all, work_through
from nbgraph.training.validation import Validation, kept_epoch, out_of_patience

_FEWEST_RATES = 200  # distinct learning rates in a run, even on a device that trains many items in one call

_Work = Callable[[Trainer, Worker, range], object]


class Outcome(NamedTuple):
    """The parameters at the end of training."""

    tables: Tables
    shared: Arrays
    best: Arrays  # under --patience, the final vectors and other outputs of the best epoch


def run_epochs(
    plan: Plan,
    state: RunState,
    start: Start | None = None,
    output: RunFolder | None = None,
    trainers_for: Callable[[Workload, Parameters], TrainerPool] | None = None,
    progress: Callable[[], AbstractContextManager[Progress]] = no_progress,
    ranker: RankerFit | None = None,
) -> Outcome:
    """Train all the epochs, from `start` or from the checkpoint in `output`, and return the parameters.

    This process's devices train, unless `trainers_for` makes another pool. Checkpoints are saved if `output` is kept.
    """
    options = plan.options
    kept = output if output and output.kept else None
    with ExitStack() as stack:
        with state.phase("prepare"):
            earlier = output.open_earlier() if output else None
            workload = plan.objective.workload(plan.layout, options.sweeps)
            if ranker:
                ranker.begin(workload, earlier, start)
            parameters = stack.enter_context(closing(Parameters(plan, output.partitions if output else None, state)))
            if earlier:
                parameters.restore(earlier)
            else:
                parameters.initialize(start or Start())
            if trainers_for:
                trainers = trainers_for(workload, parameters)
            else:
                trainers = stack.enter_context(closing(LocalTrainers(plan, workload, parameters)))

        def snapshot() -> tuple[Tables, Arrays]:
            trainers.store()
            return parameters.checked()

        validation = Validation(plan, snapshot, state.holdout, earlier) if plan.held_out else None

        def best() -> Arrays:
            return validation.best if validation else {}

        def save(folder: RunFolder) -> None:
            with state.phase("save"):
                tables, shared = snapshot()
                shared = {**shared, **(ranker.fitted if ranker else {})}
                folder.save_checkpoint(describe(plan, state, finished=False), tables.parts[RESIDENT], shared, best())
                if not is_over:  # the last checkpoint is committed while the final vectors are made
                    folder.wait()

        is_over = False
        checkpoints = Checkpoints(partial(save, kept) if kept else None, options.checkpoint_every)
        with checkpoints.catching_signals():
            with state.phase("train"), progress() as shown:
                before_sweep = partial(ranker.before_sweep, snapshot) if ranker else lambda sweep: None
                Loop(plan, workload, trainers, parameters, state, checkpoints, validation, shown, before_sweep).run()
            is_over = True
            checkpoints.commit()
        # A kept run's tables are mapped from their files, which frees memory for the final vectors.
        return Outcome(*(kept.open_checkpoint(replace(plan.layout, deal=state.deal)) if kept else snapshot()), best())


def rate_share(options: Options, done: float) -> float:
    """Return the multiplier of --lr once the fraction `done` of the run is over: warm-up, then linear decay."""
    return (1 - done * (1 - options.lr_floor)) * (done / options.warmup if done < options.warmup else 1)


@dataclass
class Loop:
    """Hands each epoch's stages to the trainers, and records in `state` what is done. `at` is a stage's index."""

    plan: Plan
    workload: Workload
    pool: TrainerPool
    parameters: Parameters
    state: RunState
    checkpoints: Checkpoints
    validation: Validation | None
    progress: Progress
    before_sweep: Callable[[int], None]  # called with the sweep whenever no trainer is at work
    _lock: threading.Lock = field(default_factory=threading.Lock)
    _stop: threading.Event = field(default_factory=threading.Event)
    _begun: dict[int, float] = field(default_factory=dict)  # the progress of each unfinished stage, in buckets
    _filled: tuple[tuple[int, int], Container[Bucket] | None] = (-1, -1), None  # caches one sweep's non-empty buckets

    def run(self) -> None:
        options, state = self.plan.options, self.state
        counts = options.partitions, options.slots, options.sweeps
        epochs = schedule.epochs(*counts, options.bucket_order, options.seed, options.device_slots)
        for self._stages in islice(epochs, state.epoch, options.epochs):
            if self.validation and out_of_patience(state, options):
                log.info("Stopping early, and keeping epoch %d.", kept_epoch(state.holdout, options) + 1)
                return
            with state.phase("prepare"):
                self.workload.index_of(state.epoch)
            state.marks = state.marks or [LossSums()] * self.plan.objective.marks
            finished = (stage for at, stage in enumerate(self._stages) if state.has_finished(at))
            self._finished_buckets = sum(len(stage.buckets) for stage in finished)
            is_prepared = False
            while state.stage < len(self._stages):
                sweep = self._stages[state.stage].sweep
                self.before_sweep(sweep)
                if (deal := self.workload.assignment_of(state.epoch, sweep)) != state.deal:
                    self.pool.release()
                    self.parameters.repartition(deal)
                with self._surviving_cluster(), state.compiling_apart():
                    if not is_prepared:
                        self._repeat_preparation()
                        is_prepared = True
                    self._train_until_pause()
                if state.stage == len(self._stages) or self._stages[state.stage].sweep != sweep:
                    self.parameters.sample_for_average(self.pool.store)
                elif self.checkpoints.due():
                    self.checkpoints.commit()
            self._end_epoch()

    @contextmanager
    def _surviving_cluster(self) -> Iterator[None]:
        """Save a checkpoint if the cluster fails. If it has merely lost all its workers, wait for new ones."""
        try:
            yield
        except ClusterError as error:
            self.checkpoints.commit()
            if not isinstance(error, WorkersGoneError):
                raise
            log.warning("%s%s", error, " Saved a checkpoint." * self.checkpoints.are_kept)
            self._stop.clear()
            self.pool.wait_for_trainers()

    def _train_until_pause(self) -> None:
        """Train one stage, or with several trainers the rest of the sweep. All have stopped on return."""
        trainers, first = self.pool.trainers(), self.state.stage
        stage = self._stages[first]
        if len(trainers) == 1 or not (stage.buckets and stage.parts):
            self._train_stage(trainers, first, self._with_prefetch(first), self.progress.show)
            return
        stages, is_done = islice(enumerate(self._stages), first, None), self.state.has_finished
        left = {at: each for at, each in stages if each.sweep == stage.sweep and not is_done(at)}
        # An empty stage ends with the one before it, so it is queued only if that one is already done.
        waiting = {at: left[at] for at in left if is_done(at - 1) or not self._is_empty(at)}
        queue = StageQueue(waiting, self._should_pause)
        jobs = [partial(queue.follow, trainer, partial(self._train_stage, [trainer])) for trainer in trainers]
        run_all(jobs, self._stop, self.progress.show)

    def _is_empty(self, at: int) -> bool:
        stage = self._stages[at]
        if not (stage.buckets and stage.parts):
            return False
        if self._filled[0] != (sweep := (self.state.epoch, stage.sweep)):
            self._filled = sweep, self.workload.nonempty_buckets(*sweep)
        return self._filled[1] is not None and not any(bucket in self._filled[1] for bucket in stage.buckets)

    def _with_empty_followers(self, at: int) -> range:
        """Return a stage and the empty stages after it, which count as done with it and are never loaded."""
        end = len(self._stages)
        return range(at, next(filterfalse(self._is_empty, range(at + 1, end)), end))

    def _with_prefetch(self, at: int) -> Stage:
        """Return a stage, set to prefetch the partitions of the next stage that is not empty."""
        stage = self._stages[at]
        if not stage.buckets:  # which stages are empty is not known until the sweep is prepared
            return stage
        last = self._stages[self._with_empty_followers(at)[-1]]
        return stage._replace(next_parts=last.next_parts, next_on_host=last.next_on_host)

    def _should_pause(self) -> bool:
        return self._stop.is_set() or self.checkpoints.due() or self.pool.has_changed()

    def _train_stage(self, trainers: Sequence[Trainer], at: int, stage: Stage, tick: Tick = lambda: None) -> None:
        state, items = self.state, self.workload.count_items(self.state.epoch, stage)
        with self._lock:
            left = range(state.next_item(at), items)
        took_part = {trainers[0]} if len(trainers) == 1 else set()
        failed: list[int] = []

        def work(trainer: Trainer, worker: Worker, some: range) -> None:
            took_part.add(trainer)
            try:
                self._train_items(worker, at, len(stage.buckets) / items, some)
            except ClusterError:
                with self._lock:
                    failed.append(some.start)
                    state.record(at, min(failed), finished=False)  # any later items that got done are done again
                raise

        stopped_at = self._run_items(trainers, stage, left, work, self._should_pause, tick)
        with self._lock:
            if stopped_at < items:
                state.record(at, stopped_at, finished=False)
                return
            self._begun.pop(at, 0)
            for each in filterfalse(state.has_finished, self._with_empty_followers(at)):
                state.record(each, 0, finished=True)
                self._finished_buckets += (buckets := len(self._stages[each].buckets))
                credited = took_part if each == at else trainers[:1]
                state.count_buckets([trainer.number for trainer in credited], buckets)

    def _run_items(
        self, trainers: Sequence[Trainer], stage: Stage, items: range, work: _Work, *pause_and_tick: Callable
    ) -> int:
        """Run a stage's items on the trainers' workers, and return the first item that was not run."""
        for trainer in trainers:
            trainer.begin(self.state.epoch, stage if len(trainers) == 1 else stage.without_parts(), items.stop)
        most_share = min(self.plan.options.epochs / _FEWEST_RATES, 1 / self.plan.objective.marks)
        smooth = items.stop * most_share / stage.share if stage.share else items.stop
        at_once = trainers[0].items_at_once(max(1, int(min(smooth, items.stop / len(trainers)))))
        workers = [partial(work, trainer, worker) for trainer in trainers for worker in trainer.workers]
        stopped_at = work_through(workers, items, at_once, *pause_and_tick)
        for trainer in trainers:
            trainer.rest()
        return stopped_at

    def _train_items(self, worker: Worker, at: int, item_buckets: float, items: range) -> None:
        """Train `items` at the learning rate for the run's overall progress. An item counts `item_buckets` buckets."""
        options, state = self.plan.options, self.state
        with self._lock:
            own = (items.start + items.stop) / 2 * item_buckets
            self._begun[at] = max(self._begun.get(at, 0), own)
            middle = self._share_of_epoch({**self._begun, at: own})  # a later item may have overtaken this one
        loss_sums = worker(items, rate_share(options, (state.epoch + middle) / options.epochs))
        if not math.isfinite(loss_sums.loss):
            raise diverged(options)
        with self._lock:
            self._begun[at] = max(self._begun[at], items.stop * item_buckets)
            state.marks[int(middle * len(state.marks))] += loss_sums
            self.progress.add((state.epoch + self._share_of_epoch(self._begun)) / options.epochs, loss_sums)
        self.checkpoints.note_work()

    def _share_of_epoch(self, begun: dict[int, float]) -> float:
        options = self.plan.options
        return (self._finished_buckets + sum(begun.values())) / (options.sweeps * options.partitions**2)

    def _repeat_preparation(self) -> None:
        """On resuming inside a sweep, run its preparation stage again, since checkpoints do not hold its results."""
        state, current = self.state, self._stages[self.state.stage]
        first = next(stage for stage in self._stages if stage.sweep == current.sweep)
        if items := state.item if first is current else self.workload.count_items(state.epoch, first):
            trainers = self.pool.trainers()
            self._run_items(trainers, first.without_parts(), range(items), lambda _, worker, some: worker(some, 0.0))

    def _end_epoch(self) -> None:
        state = self.state
        figures = self.plan.objective.describe(sum(state.marks, LossSums()))
        if self.validation:
            with state.phase("validate"):
                figures["holdout_mrr"] = self.validation.measure()
        self.progress.end_epoch(state.epoch, self.plan.options.epochs, figures)
        state.by_epoch.append(figures)
        state.curve += [mark.mean_loss for mark in state.marks if mark.weight]
        state.epoch, state.stage, state.marks = state.epoch + 1, 0, []
        if self.parameters.swaps_with_files and state.epoch < self.plan.options.epochs:
            self.checkpoints.commit()
