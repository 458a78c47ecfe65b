"""What goes on while the user labels: the backbone's pass over the pool, the refits, and training."""

import threading
import traceback
from collections.abc import Callable
from time import monotonic, sleep

from ..runs.run import Run
from ..support.console import say
from ..support.errors import UserError
from ..support.wording import counted
from ..tasks.task import Labels
from .session import LabellingSession

_REFIT_EVERY = 5  # seconds, during the pass
_PAGE_FIRST = 0.2  # seconds after an answer, in which the next scan has the processor to itself


class Background:
    """The worker threads of a session, and of `train` once asked. A failure becomes `fault`, and labelling goes on."""

    def __init__(self, session: LabellingSession, train: Callable[[], Run]) -> None:
        self._session, self._train = session, train
        self._backbone = threading.Lock()
        self._stopping = False
        self._threads: list[threading.Thread] = []
        self.fault = ""
        self.training = False
        self.training_fault = ""
        self.run: Run | None = None
        self._trained_on: list[dict[int, Labels]] = []

    def start(self) -> None:
        self._threads = [threading.Thread(target=work, daemon=True) for work in (self._pass, self._refits)]
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stopping = True
        self._session.stale.set()
        for thread in self._threads:
            thread.join()

    def start_training(self) -> None:
        with self._session.lock:
            if not self.training:
                self.training, self.training_fault, self.run = True, "", None
                self._trained_on = self._labels()
                threading.Thread(target=self._training, daemon=True).start()

    def about_the_report(self, run: Run) -> str:
        """The run's accuracy, and why it is not the page's if it is not."""
        scores, progress = run.metrics[run.record.scored_on], self._session.progress
        accuracy, scored = f"{scores['accuracy']['value']:.1%}", counted(scores["n"], run.record.case_name)
        if not run.record.tested:
            return f"The report has {accuracy} on {scored}. None was set aside, so that is a cross-validated figure."
        reasons = []
        if progress.curve and f"{progress.curve[-1][1]:.1%}" != accuracy:
            reasons.append("The report's model is trained in full, and the page's is a quick stand-in.")
        if self._labels() != self._trained_on:
            reasons.append("Labels have changed since it was trained.")
        elif progress.tested != scores["n"]:
            reasons.append("The page counts the scans that it has read so far, and the report all but the left out.")
        same = ", as above" if progress.curve and not reasons else ""
        return " ".join([f"The report has {accuracy} on {scored} that were set aside{same}.", *reasons])

    def _labels(self) -> list[dict[int, Labels]]:
        return [self._session.labels(test=test) for test in (False, True)]

    def _pass(self) -> None:
        steps, told = self._session.features.fill(), 0.0
        try:
            while not self._stopping:
                if self.training:  # it needs the cores, and Keras is not made for two threads
                    sleep(0.2)
                    continue
                with self._backbone:
                    if next(steps, None) is None:
                        break
                if monotonic() - told > _REFIT_EVERY:
                    told = monotonic()
                    self._session.stale.set()
        except Exception as error:
            self.fault = _explained(error)
        self._session.stale.set()

    def _refits(self) -> None:
        while not self._stopping and self._session.stale.wait():
            sleep(_PAGE_FIRST)
            self._session.stale.clear()
            try:
                self._session.refit()
                self._session.measure()
            except Exception as error:
                self.fault = _explained(error)

    def _training(self) -> None:
        try:
            with self._backbone:
                self.run = self._train()
        except Exception as error:
            self.training_fault = _explained(error)
        finally:
            self.training = False


def _explained(error: Exception) -> str:
    """The error's message for the page. The terminal gets it too, with the traceback of an unexpected one."""
    if isinstance(error, UserError | OSError):
        say(str(error))
        return str(error)
    say("".join(traceback.format_exception(error)))
    return f"{type(error).__name__}: {error}. The terminal has the details."
