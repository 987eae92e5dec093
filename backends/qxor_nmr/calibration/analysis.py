"""The fits as a Qiskit Experiments analysis."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure
from qiskit_experiments.framework import AnalysisResultData, BaseAnalysis, ExperimentData, Options

from qxor_nmr.calibration.least_squares import CalibrationError, Fit, FloatArray

_UNITS = {"hz": "Hz", "s": "s", "rad": "rad"}


class FitAnalysis(BaseAnalysis):
    """Fits the chance of reading `outcome` with a function of `qxor_nmr.calibration.fits`.

    The experiment gives the function's keyword arguments in its metadata, under "fit".
    """

    def __init__(self, function: Callable[..., Fit], outcome: str = "1") -> None:
        super().__init__()
        self._function = function
        self._outcome = outcome

    @classmethod
    def _default_options(cls) -> Options:
        options = super()._default_options()
        options.plot = True
        return options

    def fit(self, experiment_data: ExperimentData) -> Fit:
        """The fit to finished data. Unlike `run`, this raises when it fails."""
        data = experiment_data.data()
        if not data:
            raise CalibrationError(f"the backend gave no results: {experiment_data.job_errors()}")
        keywords = dict(experiment_data.metadata["fit"])
        if "series" in data[0]["metadata"]:
            keywords["series"] = [datum["metadata"]["series"] in ("1", "Y") for datum in data]
        settings = [datum["metadata"]["xval"] for datum in data]
        chances = probabilities([datum["counts"] for datum in data], self._outcome)
        fit = self._function(settings, *chances, **keywords)
        return replace(fit, signal=fit.signal or f"P({self._outcome})")

    def _run_analysis(
        self, experiment_data: ExperimentData
    ) -> tuple[list[AnalysisResultData], list[Figure]]:
        fit = self.fit(experiment_data)
        results = [
            AnalysisResultData(
                name=key,
                value=value,
                chisq=fit.reduced_chisq,
                quality="good",
                extra={"unit": _UNITS[key.rpartition("_")[2]]},
            )
            for key, value in fit.values.items()
        ]
        return results, [fit.figure()] if self.options.plot else []


def probabilities(
    counts: Sequence[Mapping[str, int]], outcome: str
) -> tuple[FloatArray, FloatArray]:
    """The share of `outcome` in each set of counts, and its standard error, which is never 0."""
    shots = np.array([sum(one.values()) for one in counts])
    hits = np.array([one.get(outcome, 0) for one in counts])
    smoothed = (hits + 0.5) / (shots + 1)
    return hits / shots, np.sqrt(smoothed * (1 - smoothed) / shots)
