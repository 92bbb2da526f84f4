"""Handing a sweep's stages to several trainers, so that no two ever have the same partition."""

import threading
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from nbgraph.store.buffer import Move, finish
from nbgraph.training.schedule import Stage
from nbgraph.training.trainers import Trainer

_LOOK_SECONDS = 0.05  # how often an idle trainer asks whether to pause


class StageQueue:
    """A trainer locks a partition from its prefetch until it is written back. One that waits holds nothing."""

    def __init__(self, stages: Mapping[int, Stage], pause: Callable[[], bool]) -> None:
        self._stages, self._waiting, self._pause = stages, dict(stages), pause
        self._loads = Counter(part for stage in stages.values() for part in stage.parts)  # of the waiting stages
        self._locked: set[int] = set()
        self._idle, self._changed = 0, threading.Condition()

    def follow(self, trainer: Trainer, train: Callable[[int, Stage], None]) -> None:
        """Train stages until none is waiting or it is time to pause. All partitions are handed back by then."""
        mine: set[int] = set()
        with ThreadPoolExecutor(1) as unlocker:
            unlocks = []

            def keep_only(*numbers: int | None) -> None:
                kept = {part for number in numbers if number is not None for part in self._stages[number].parts}
                if given_up := mine - kept:
                    mine.difference_update(given_up)
                    unlocks.append(unlocker.submit(self._unlock, given_up, trainer.release(kept)))

            def pause() -> bool:
                for unlock in unlocks[:]:
                    if unlock.done():
                        unlocks.remove(unlock)
                        unlock.result()
                return self._pause()

            following = None
            while not pause():
                current = following if following is not None else self._take(mine, (), trainer.slots)
                if current is None:
                    keep_only()
                    if (current := self._wait_for(mine, trainer.slots, pause)) is None:
                        break
                stage = self._stages[current]
                # To lock a partition ahead is not worth it while another trainer could use it now.
                following = None if self._idle else self._take(mine, stage.parts, trainer.slots)
                keep_only(current, following)
                ahead = () if following is None else self._stages[following].parts
                train(current, stage._replace(next_parts=ahead, on_host=stage.parts, next_on_host=ahead))
            keep_only()
        for unlock in unlocks:
            unlock.result()

    def _take(self, mine: set[int], beside: Collection[int], slots: int) -> int | None:
        """Take the stage that needs the fewest partitions fetched; then that whose partitions have most left to do, so
        that the last stages do not all wait for one.
        """
        with self._changed:
            others = self._locked - mine
            choices = [
                (len(set(stage.parts) - mine), -sum(map(self._loads.__getitem__, stage.parts)), number)
                for number, stage in self._waiting.items()
                if others.isdisjoint(stage.parts) and (not beside or len({*beside, *stage.parts}) <= slots)
            ]
            if not choices:
                return None
            number = min(choices)[-1]
            parts = self._waiting.pop(number).parts
            self._loads.subtract(parts)
            self._locked.update(parts)
            mine.update(parts)
            self._changed.notify_all()
            return number

    def _wait_for(self, mine: set[int], slots: int, pause: Callable[[], bool]) -> int | None:
        with self._changed:
            self._idle += 1
            number = None
            while self._waiting and not pause() and (number := self._take(mine, (), slots)) is None:
                self._changed.wait(_LOOK_SECONDS)
            self._idle -= 1
            return number

    def _unlock(self, parts: set[int], moves: Sequence[Move]) -> None:
        """Unlock partitions once they are written. If a write fails they stay locked, and the error stops the run."""
        finish(moves)
        with self._changed:
            self._locked -= parts
            self._changed.notify_all()
