"""The stage plugins that `transpile(circuit, backend)` reaches through the backend's hooks."""

from qiskit.transpiler import PassManager, PassManagerConfig, TranspilerError
from qiskit.transpiler.passes import Decompose, RemoveResetInZeroState
from qiskit.transpiler.preset_passmanagers.plugin import (
    PassManagerStagePlugin,
    PassManagerStagePluginManager,
)

from qxor_nmr.compiler.designing import DesignPulses, FreeAnglesToFrames
from qxor_nmr.compiler.passes import (
    EchoCouplings,
    FewestFlips,
    KeepNuclei,
    MergePulses,
    OnePulsePerGate,
    PlayInTurn,
    ShortestCouplings,
)
from qxor_nmr.compiler.trimming import TrimForCoupling
from qxor_nmr.target import NMRTarget


class TranslationPlugin(PassManagerStagePlugin):
    """Qiskit's translation, except that a fixed one-qubit gate never costs more than one pulse."""

    def pass_manager(
        self, pass_manager_config: PassManagerConfig, optimization_level: int | None = None
    ) -> PassManager:
        standard = PassManagerStagePluginManager().get_passmanager_stage(
            "translation", "translator", pass_manager_config, optimization_level
        )
        # The machine has no reset, but every circuit starts from |0>.
        start = [Decompose("initialize"), RemoveResetInZeroState()]
        return PassManager([*start, OnePulsePerGate(), standard.to_flow_controller()])


class SchedulingPlugin(PassManagerStagePlugin):
    """Level 0 plays gates as written, one at a time. Higher levels compile the pulses."""

    robust = False

    def pass_manager(
        self, pass_manager_config: PassManagerConfig, optimization_level: int | None = None
    ) -> PassManager:
        target = pass_manager_config.target
        if not isinstance(target, NMRTarget):
            raise TranspilerError("the NMR pulse compiler needs the target of an NMR backend")
        device, passes = target.device, PassManager()
        if not (pass_manager_config.initial_layout or pass_manager_config.layout_method):
            passes.append(KeepNuclei(device))
        if optimization_level == 0 and not self.robust:
            passes.append(PlayInTurn())
            return passes
        # Designs for more spins take minutes, which only a shared channel makes unavoidable.
        if device.shares_channels or (self.robust and device.n_spins <= 3):
            designing = [FreeAnglesToFrames(device), DesignPulses(device, self.robust)]
            passes.append([MergePulses(), *designing])
            return passes
        passes.append([ShortestCouplings(device), MergePulses(), FewestFlips()])
        if self.robust:
            passes.append(EchoCouplings())
        passes.append([MergePulses(), TrimForCoupling(device)])
        return passes


class RobustSchedulingPlugin(SchedulingPlugin):
    """The pulse compiler, at every level, with gates that withstand drift and pulse errors."""

    robust = True
