"""A pipeline as what comes before its quantum step, that step, and what comes after."""

from typing import NamedTuple, TypeAlias

from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from qxor_common.checks import invalid
from qxor_qiskit.models.base import QuantumEstimator

Model: TypeAlias = QuantumEstimator | Pipeline


class PipelineParts(NamedTuple):
    """`before` is always a transformer. `after` is None if the quantum step is the last."""

    before: Pipeline | FunctionTransformer
    estimator: QuantumEstimator
    after: Pipeline | None


def split_pipeline(model: Model) -> PipelineParts:
    """The parts of a pipeline or of a bare estimator. They are its own steps, not copies."""
    steps = model.steps if isinstance(model, Pipeline) else [("model", model)]
    steps = [(name, step) for name, step in steps if step is not None and step != "passthrough"]
    places = [at for at, (_, step) in enumerate(steps) if isinstance(step, QuantumEstimator)]
    if len(places) != 1:
        requirement = "an estimator of this package, or a Pipeline with exactly one as a step"
        raise invalid("model", requirement, model)
    [at] = places
    before, after = steps[:at], steps[at + 1 :]
    return PipelineParts(
        Pipeline(before) if before else FunctionTransformer(),
        steps[at][1],
        Pipeline(after) if after else None,
    )
