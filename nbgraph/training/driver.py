"""The one driver of training: for a new model, a resumed one, `--init`, `infer`, and the check of a GPU."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing
from functools import partial
from typing import NamedTuple

from nbgraph.tables import RESIDENT, Arrays, Tables
from nbgraph.training.checkpoints import Checkpoints
from nbgraph.training.loop import Loop
from nbgraph.training.objective import Start, Workload
from nbgraph.training.output import RunFolder
from nbgraph.training.plan import Plan
from nbgraph.training.progress import Progress, no_progress
from nbgraph.training.reporting import describe
from nbgraph.training.rows.parameters import Parameters
from nbgraph.training.state import RunState
from nbgraph.training.trainers import LocalTrainers, TrainerPool
from nbgraph.training.validation import Validation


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
