"""Running the model of a finished run."""

from ..models.onnx.runner import Runner, onnx_runner
from ..models.start import start_keras
from ..runs.run import Run
from .heat import Explaining, heat_unit
from .out_of_distribution import OutOfDistributionDetector, read_detector

# Multiply-accumulates: 2,000 scans in DenseNet121. Less is done on a CPU while Keras starts and loads the model.
_WORTH_A_GPU = 5.5e12


def runner_of(run: Run, images: int = 0) -> Runner:
    """A run's model, as a function from prepared pixels to probabilities and features.

    With the run's own ONNX graph, Keras starts only if a GPU could pay for so many `images`.
    """
    consider_gpu = images * run.record.multiply_accumulates >= _WORTH_A_GPU
    if run.record.onnx_sha256 and (run.path / "model.onnx").exists() and not (consider_gpu and _has_gpu()):
        return onnx_runner(run.file("model.onnx").read_bytes())
    start_keras()
    from ..models.forward import keras_runner, runner

    model = run.network().model(with_features=True)
    return keras_runner(model) if _has_gpu() else runner(model)  # in float32 on either


def explainer_of(run: Run) -> Explaining | None:
    """What draws a run's heat maps; None if its backbones give only vectors.

    For a linear head on one backbone's pooled maps, as a probe's is, Keras need not start.
    """
    record = run.record
    if not any(branch.map for branch in record.weights):
        return None
    unit = heat_unit(record.task, run.metrics[record.scored_on])
    if len(record.weights) == 1 and not record.fusion and record.onnx_sha256 and (run.path / "model.onnx").exists():
        from .linear_heatmaps import linear_explainer

        if explainer := linear_explainer(run.file("model.onnx").read_bytes(), run.inputs[0], record.task, unit):
            return explainer
    start_keras()
    from .heatmaps import Explainer

    return Explainer(run.network(), unit)


def detector_of(run: Run) -> OutOfDistributionDetector:
    """A run's out-of-distribution detector."""
    return read_detector(run.file("familiarity.npz"))


def _has_gpu() -> bool:
    start_keras()
    from ..models.devices import device

    return device().gpu
