"""The search: ask the oracle, run the trial, log it."""

from collections.abc import Iterable
from pathlib import Path
from statistics import median

from ..recipe import Recipe
from ..support import deadline
from ..support.console import duration, say
from ..support.errors import UserError
from .ensembling import Choice, Ensembling
from .log import Trial, best_trial, cells, read_log, write_log
from .oracle import Oracle
from .space import Point, Space
from .trials import TrialResult, TrialRunner


def search(
    space: Space, budget: int, log: Path, runner: TrialRunner, ensembling: Ensembling | None = None
) -> tuple[Choice, list[Trial]]:
    """Bring the log up to `budget` trials. Returns their ensemble or else the best one, and all the trials."""

    def recipe_at(point: Point) -> Recipe:
        return ensembling.recipe(point) if ensembling else space.recipe(space.settings(point))

    def point_of(trial: Trial) -> Point:
        return space.point(cells(space, trial))

    trials, oracle = read_log(log, space), Oracle(space, space.recipe({}).seed)
    for trial in trials:
        oracle.tell(point_of(trial), trial["score"])
    if trials:
        say(f"Continuing after trial {len(trials)}.")
    if ensembling:
        _cross_validate([ensembling.default], ensembling, runner)
    asked = len(trials)
    while len(trials) < budget:
        deadline.check()
        best = best_trial(trials)
        while asked < min(budget, len(trials) + runner.width):
            point = oracle.ask()
            runner.submit(point, recipe_at(point), best["score"] if best else None)
            asked += 1
        point, result = runner.collect()
        if ensembling:
            recipe = recipe_at(point)
            ensembling.keep(recipe, result)
            result = ensembling.judged(recipe, result)
        oracle.tell(point, result.score)
        trials.append({"trial": len(trials) + 1, **space.settings(point), **result.figures()})
        write_log(log, space, trials)
        say(_progress(space, trials, result, budget, runner.width))
    if (best := best_trial(trials)) is None:
        raise UserError(
            f"All {len(trials)} trials diverged or ran out of memory; see '{log}'. "
            "Give --space a file with lower learning rates or smaller batches."
        )
    if not ensembling:
        return Choice(recipe_at(point_of(best))), trials
    candidates = ensembling.candidates({point_of(trial): trial for trial in trials})
    _cross_validate(candidates.values(), ensembling, runner)
    return ensembling.choose(candidates), trials


def _cross_validate(recipes: Iterable[Recipe], ensembling: Ensembling, runner: TrialRunner) -> None:
    """Those whose logits the cache lacks: the probes', and any trial's after the cache was cleared."""
    for recipe in recipes:
        if not ensembling.has(recipe):
            deadline.check()
            runner.submit((), recipe, None)
            _, result = runner.collect()
            if result.logits is None:
                raise UserError(f"The search cannot fit a head that it needs ({result.status}). Free some memory.")
            ensembling.keep(recipe, result)


def _progress(space: Space, trials: list[Trial], result: TrialResult, budget: int, width: int) -> str:
    trial, best = trials[-1], best_trial(trials)
    chosen = " ".join(f"{path.rpartition('.')[2]}={cell}" for path, cell in cells(space, trial).items())
    score = trial["status"] if trial["accuracy"] is None else f"log-loss {trial['score']:.3f}"
    gain = f", {result.gain}" if result.gain else ""
    lead = f"; best {best['score']:.3f} (trial {best['trial']})" if best else ""
    times = [each["seconds"] for each in trials[1:]]  # the first may include the backbone's pass
    seconds = median(times) * (budget - len(trials)) / width if times else 0
    left = f"; {duration(seconds)} left" if seconds >= 1 else ""
    return f"Trial {len(trials)}/{budget} {chosen}: {score}{gain}{lead}{left}"
