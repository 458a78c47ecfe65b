"""The search: ask the oracle, run the trial, log it."""

from dataclasses import asdict
from pathlib import Path
from statistics import median

from ..recipe import Recipe
from ..support import deadline
from ..support.console import duration, say
from ..support.errors import UserError
from .log import Trial, best_trial, cells, read_log, write_log
from .oracle import Oracle
from .space import Space
from .trials import TrialRunner


def search(recipe: Recipe, space: Space, budget: int, log: Path, runner: TrialRunner) -> tuple[Recipe, list[Trial]]:
    """Bring the log up to `budget` trials. Returns the best trial's recipe, and all the trials."""
    trials, oracle = read_log(log, space), Oracle(space, recipe.seed)
    for trial in trials:
        oracle.tell(space.point(cells(space, trial)), trial["score"])
    if trials:
        say(f"Continuing after trial {len(trials)}.")
    asked = len(trials)
    while len(trials) < budget:
        deadline.check()
        best = best_trial(trials)
        while asked < min(budget, len(trials) + runner.width):
            point = oracle.ask()
            runner.submit(point, space.recipe(space.settings(point)), best["score"] if best else None)
            asked += 1
        point, outcome = runner.collect()
        oracle.tell(point, outcome.score)
        trials.append({"trial": len(trials) + 1, **space.settings(point), **asdict(outcome)})
        write_log(log, space, trials)
        say(_progress(space, trials, budget, runner.width))
    if (best := best_trial(trials)) is None:
        raise UserError(
            f"All {len(trials)} trials diverged or ran out of memory; see '{log}'. "
            "Give --space a file with lower learning rates or smaller batches."
        )
    return space.recipe({path: best[path] for path in space.choices}), trials


def _progress(space: Space, trials: list[Trial], budget: int, width: int) -> str:
    trial, best = trials[-1], best_trial(trials)
    chosen = " ".join(f"{path.rpartition('.')[2]}={cell}" for path, cell in cells(space, trial).items())
    result = trial["status"] if trial["accuracy"] is None else f"log-loss {trial['score']:.3f}"
    lead = f"; best {best['score']:.3f} (trial {best['trial']})" if best else ""
    times = [each["seconds"] for each in trials[1:]]  # the first includes the backbone's pass
    left = f"; {duration(median(times) * (budget - len(trials)) / width)} left" if times else ""
    return f"Trial {len(trials)}/{budget} {chosen}: {result}{lead}{left}"
