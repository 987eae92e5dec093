"""V2 samplers that run on this machine."""

import numpy as np
import pytest
import qiskit_ibm_runtime as runtime
from qiskit.primitives import BackendSamplerV2, PrimitiveResult, StatevectorSampler
from qiskit_aer.noise import NoiseModel, ReadoutError
from qiskit_aer.primitives import SamplerV2 as AerSampler

from qxor_qiskit import Executor, get_backend
from qxor_qiskit.execution.registry import choose_adapter
from qxor_qiskit.execution.services.sampler import backend_behind, with_seed
from tests.execution.queries import turned_qubit


@pytest.mark.parametrize(
    "make", [StatevectorSampler, AerSampler, lambda: BackendSamplerV2(backend=get_backend("aer"))]
)
def test_the_private_attributes_still_seed_a_sampler(make):
    sampler, circuit = make(), turned_qubit().circuit.measure_all(inplace=False)

    def shots(seed):
        return with_seed(sampler, seed).run([(circuit, [1.5])]).result()[0].data.meas

    assert shots(1) == shots(1) != shots(10**6)


def test_aers_sampler_still_shows_its_backend():
    assert backend_behind(AerSampler()).name == "aer_simulator"


def test_pubs_that_come_back_in_another_order_are_matched():
    class Reversing(StatevectorSampler):
        def run(self, pubs, *, shots):
            result = PrimitiveResult(list(super().run(pubs, shots=shots).result())[::-1])
            return type("Job", (), {"result": lambda job: result})()

    values = Executor(Reversing(), 1000).expectations(turned_qubit("ZX"), [[0.0], [np.pi / 2]])
    np.testing.assert_allclose(values, np.eye(2), atol=0.15)


def test_options_that_decide_results_are_part_of_a_samplers_identity():
    noise = NoiseModel()
    noise.add_all_qubit_readout_error(ReadoutError([[0.9, 0.1], [0.1, 0.9]]))
    noisy = AerSampler(options={"run_options": {"noise_model": noise}})
    assert choose_adapter(noisy, True).identity() != choose_adapter(AerSampler(), True).identity()

    def identity(**options):
        sampler = runtime.SamplerV2(mode=get_backend("aer"), options=options)
        return choose_adapter(sampler, True).identity()

    assert identity(twirling={"enable_gates": True}) != identity()
    assert identity(max_execution_time=60, environment={"job_tags": ["mine"]}) == identity()


def test_a_local_batch_repeats_with_its_seed_and_leaves_the_users_sampler_alone():
    sampler = runtime.SamplerV2(mode=runtime.Batch(get_backend("aer")))
    before = sampler.options.simulator.seed_simulator
    first, second = (
        Executor(sampler, 500, 3).expectations(turned_qubit(), np.ones((6, 1))) for _ in range(2)
    )
    np.testing.assert_array_equal(first, second)
    assert len(np.unique(first)) > 3
    assert sampler.options.simulator.seed_simulator == before
