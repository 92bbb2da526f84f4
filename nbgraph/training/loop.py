"""The training loop. It knows stages, work items and the learning rate, and nothing of any model, store or device.

The one driver of training: for a new model, a resumed one, `--init`, `infer`, and the check of a GPU.
"""

import math
import threading
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import filterfalse, islice
from typing import NamedTuple

from nbgraph.backends.cpu.jit import timing_compilation
from nbgraph.errors import ClusterError, WorkersGoneError
from nbgraph.options.training import Options
from nbgraph.system.console import log
from nbgraph.tables import RESIDENT, Arrays, Tables
from nbgraph.training import schedule
from nbgraph.training.checkpoints import Checkpoints, RunFolder
from nbgraph.training.objective import Start, Tally, Worker, Workload
from nbgraph.training.parameters import Parameters, diverged
from nbgraph.training.plan import Plan
from nbgraph.training.progress import Progress, describe, no_progress
from nbgraph.training.schedule import Bucket, Stage
from nbgraph.training.state import RunState
from nbgraph.training.trainers import LocalTrainers, StageQueue, Tick, Trainer, TrainerPool, run_all, work_through
from nbgraph.training.validation import Validation

_FEWEST_RATES = 200  # in a run, on a device that takes many items at one rate

_Work = Callable[[Trainer, Worker, range], object]


def rate_share(options: Options, done: float) -> float:
    """Return the share of --lr to use when this share of the run is done."""
    return (1 - done * (1 - options.lr_floor)) * (done / options.warmup if done < options.warmup else 1)


@dataclass
class Loop:
    plan: Plan
    workload: Workload
    pool: TrainerPool
    parameters: Parameters
    state: RunState
    checkpoints: Checkpoints
    validation: Validation | None
    progress: Progress
    _lock: threading.Lock = field(default_factory=threading.Lock)
    _stop: threading.Event = field(default_factory=threading.Event)
    _begun: dict[int, float] = field(default_factory=dict)  # by unfinished stage: how many buckets' worth is done
    _filled: tuple[tuple[int, int], Container[Bucket] | None] = (-1, -1), None  # an epoch and a sweep, and its buckets

    def run(self) -> None:
        options, state = self.plan.options, self.state
        shape = options.partitions, options.slots, options.sweeps
        epochs = schedule.epochs(*shape, options.bucket_order, options.seed, options.device_slots)
        for self._stages in islice(epochs, state.epoch, options.epochs):
            if self.validation and self.validation.out_of_patience:
                log.info("Stopping early, and keeping epoch %d.", self.validation.kept_epoch + 1)
                return
            with state.phase("prepare"):
                self.workload.index_of(state.epoch)
            state.marks = state.marks or [Tally()] * self.plan.objective.marks
            self._finished = sum(len(stage.buckets) for at, stage in enumerate(self._stages) if state.has_finished(at))
            is_prepared = False
            while state.stage < len(self._stages):
                sweep = self._stages[state.stage].sweep
                self._deal(self.workload.deal_of(state.epoch, sweep))
                with self._surviving_cluster(), timing_compilation(partial(state.move_seconds, "train", "compile")):
                    is_prepared = is_prepared or self._prepare_again()
                    self._train_on()
                if state.stage == len(self._stages) or self._stages[state.stage].sweep != sweep:
                    self.parameters.sample_for_average(self.pool.store)
                elif self.checkpoints.due():
                    self.checkpoints.commit()
            self._end_epoch()

    def _deal(self, deal: int) -> None:
        if deal != self.state.deal:
            self.pool.release()
            self.parameters.deal_again(deal)

    @contextmanager
    def _surviving_cluster(self) -> Iterator[None]:
        """Save what is done if a cluster fails, and go on if it only lacks workers."""
        try:
            yield
        except ClusterError as error:
            self.checkpoints.commit()
            if not isinstance(error, WorkersGoneError):
                raise
            log.warning("%s%s", error, " Saved a checkpoint." * self.checkpoints.are_kept)
            self._stop.clear()
            self.pool.wait_for_trainers()

    def _train_on(self) -> None:
        """Train until a stage or a sweep is done, or there is a reason to pause. Every trainer is then at rest."""
        trainers, first = self.pool.trainers(), self.state.stage
        stage = self._stages[first]
        if len(trainers) == 1 or not (stage.buckets and stage.parts):
            self._train(trainers, first, self._fetching_what_follows(first), self.progress.show)
            return
        stages, is_done = islice(enumerate(self._stages), first, None), self.state.has_finished
        left = {at: each for at, each in stages if each.sweep == stage.sweep and not is_done(at)}
        queue = StageQueue({at: left[at] for at in left if is_done(at - 1) or not self._is_empty(at)}, self._pauses)
        jobs = [partial(queue.follow, trainer, partial(self._train, [trainer])) for trainer in trainers]
        run_all(jobs, self._stop, self.progress.show)

    def _is_empty(self, at: int) -> bool:
        stage = self._stages[at]
        if not (stage.buckets and stage.parts):
            return False
        if self._filled[0] != (sweep := (self.state.epoch, stage.sweep)):
            self._filled = sweep, self.workload.filled_buckets(*sweep)
        return self._filled[1] is not None and not any(bucket in self._filled[1] for bucket in stage.buckets)

    def _with_empty_ones(self, at: int) -> range:
        """Return a stage and the empty ones after it, which end when it does and are never fetched."""
        return range(
            at, next((each for each in range(at + 1, len(self._stages)) if not self._is_empty(each)), len(self._stages))
        )

    def _fetching_what_follows(self, at: int) -> Stage:
        stage = self._stages[at]
        if not stage.buckets:  # what follows an opening is not known until it is done
            return stage
        last = self._stages[self._with_empty_ones(at)[-1]]
        return stage._replace(next_parts=last.next_parts, next_on_host=last.next_on_host)

    def _pauses(self) -> bool:
        return self._stop.is_set() or self.checkpoints.due() or self.pool.has_changed()

    def _train(self, trainers: Sequence[Trainer], at: int, stage: Stage, tick: Tick = lambda: None) -> None:
        state, items = self.state, self.workload.count_items(self.state.epoch, stage)
        with self._lock:
            left = range(state.next_item(at), items)
        took_part, failed = {trainers[0]} if len(trainers) == 1 else set(), list[int]()

        def work(trainer: Trainer, worker: Worker, some: range) -> None:
            took_part.add(trainer)
            try:
                self._train_items(worker, at, len(stage.buckets) / items, some)
            except ClusterError:
                with self._lock:
                    failed.append(some.start)
                    state.record(at, min(failed), finished=False)  # any later items that got done are done again
                raise

        stopped_at = self._work_through(trainers, stage, left, work, self._pauses, tick)
        with self._lock:
            if stopped_at < items:
                state.record(at, stopped_at, finished=False)
                return
            self._begun.pop(at, 0)
            for each in filterfalse(state.has_finished, self._with_empty_ones(at)):
                state.record(each, 0, finished=True)
                self._finished += (buckets := len(self._stages[each].buckets))
                state.count_buckets(
                    [trainer.number for trainer in (took_part if each == at else trainers[:1])], buckets
                )

    def _work_through(
        self, trainers: Sequence[Trainer], stage: Stage, items: range, work: _Work, *pause_and_tick: Callable
    ) -> int:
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
        """Train some items, at a rate that follows the work of all the trainers."""
        options, state = self.plan.options, self.state
        with self._lock:
            own = (items.start + items.stop) / 2 * item_buckets
            self._begun[at] = max(self._begun.get(at, 0), own)
            middle = self._share_of_epoch({**self._begun, at: own})  # a later item may have overtaken this one
        tally = worker(items, rate_share(options, (state.epoch + middle) / options.epochs))
        if not math.isfinite(tally.loss):
            raise diverged(options)
        with self._lock:
            self._begun[at] = max(self._begun[at], items.stop * item_buckets)
            state.marks[int(middle * len(state.marks))] += tally
            self.progress.add((state.epoch + self._share_of_epoch(self._begun)) / options.epochs, tally)
        self.checkpoints.note_work()

    def _share_of_epoch(self, begun: dict[int, float]) -> float:
        return (self._finished + sum(begun.values())) / (self.plan.options.sweeps * self.plan.options.partitions**2)

    def _prepare_again(self) -> bool:
        """Make again what a sweep's opening had prepared, if the run resumes inside that sweep."""
        state, stages = self.state, self._stages
        opening = next(stage for stage in stages if stage.sweep == stages[state.stage].sweep)
        items = state.item if opening is stages[state.stage] else self.workload.count_items(state.epoch, opening)
        if items:
            opening = opening.without_parts()
            self._work_through(self.pool.trainers(), opening, range(items), lambda _, worker, some: worker(some, 0.0))
        return True

    def _end_epoch(self) -> None:
        state = self.state
        figures = self.plan.objective.describe(sum(state.marks, Tally()))
        if self.validation:
            with state.phase("validate"):
                figures["holdout_mrr"] = self.validation.measure()
        self.progress.end_epoch(state.epoch, self.plan.options.epochs, figures)
        state.by_epoch.append(figures)
        state.curve += [mark.mean_loss for mark in state.marks if mark.weight]
        state.epoch, state.stage, state.marks = state.epoch + 1, 0, []
        if self.parameters.swaps_with_files and state.epoch < self.plan.options.epochs:
            self.checkpoints.commit()


class Outcome(NamedTuple):
    tables: Tables
    shared: Arrays
    best: Arrays  # the finished arrays of the best epoch, under --patience


def run_epochs(
    plan: Plan,
    state: RunState,
    start: Start | None = None,
    output: RunFolder | None = None,
    trainers_for: Callable[[Workload, Parameters], TrainerPool] | None = None,
    progress: Callable[[], AbstractContextManager[Progress]] = no_progress,
) -> Outcome:
    """Train from a `start` or from the output's checkpoint, on this process's devices unless given other trainers."""
    options, kept = plan.options, output if output and output.kept else None
    with ExitStack() as stack:
        with state.phase("prepare"):
            earlier = output.open_earlier() if output else None
            workload = plan.objective.workload(plan.layout, options.sweeps)
            parameters = stack.enter_context(closing(Parameters(plan, output.partitions if output else None, state)))
            parameters.restore(earlier) if earlier else parameters.initialize(start or Start())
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
                described = partial(describe, plan, state, False)
                folder.save_checkpoint(plan.graph, described, tables.parts[RESIDENT], shared, best())

        checkpoints = Checkpoints(partial(save, kept) if kept else None, options.checkpoint_every)
        with checkpoints.catching_signals():
            with state.phase("train"), progress() as shown:
                Loop(plan, workload, trainers, parameters, state, checkpoints, validation, shown).run()
            checkpoints.commit()
        # A kept run's tables are read back from their files, and so leave their memory to the vectors.
        return Outcome(*(kept.open_checkpoint() if kept else snapshot()), best())
