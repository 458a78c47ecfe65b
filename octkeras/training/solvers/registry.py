"""Every solver, by the name that a stage's `solver` setting gives."""

from ...recipe import Stage
from ...support.errors import unknown
from . import adaptation, ensemble, gradient, probe
from .solver import Solver

SOLVERS: dict[str, Solver] = {
    solver.name: solver for solver in (adaptation.Adaptation(), gradient.Gradient(), probe.Probe(), ensemble.Ensemble())
}


def solver_of(stage: Stage) -> Solver:
    """The solver that a stage names, or a UserError."""
    if stage.solver not in SOLVERS:
        raise unknown("solver", stage.solver, SOLVERS)
    return SOLVERS[stage.solver]
