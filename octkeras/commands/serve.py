"""`octkeras serve`: a page in the browser to drop scans on."""

from ..engine.plan.options import PathLike
from ..runs.run import Run, as_run
from ..web.prediction_page import LARGEST_UPLOAD, PredictionPage
from ..web.server import listen, run_server


def serve(run: Run | PathLike, *, healthy: str | None = None, port: int | None = None, browser: bool = True) -> None:
    """Serve a run's prediction page on this machine, until Ctrl+C.

    Args:
        run: A finished run, or its folder.
        healthy: The class that means no disease, or "none", if the run does not know it.
        port: By default, any that is free.
        browser: Whether to open the page.

    Example:
        >>> octkeras.serve("runs/mine")
    """
    with listen(port) as listener:
        page = PredictionPage(as_run(run), healthy)
        run_server("serve.html", page.routes(), LARGEST_UPLOAD, listener, browser)
