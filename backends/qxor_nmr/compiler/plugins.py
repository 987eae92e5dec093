"""The stage plugins that `transpile(circuit, backend)` reaches through the backend's hooks."""

from qiskit.transpiler import PassManager, PassManagerConfig, TransformationPass, TranspilerError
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
from qxor_nmr.compiler.routing import RefuseLargeGates, TakeDetours, WarnOfDecay
from qxor_nmr.compiler.trimming import TrimForCoupling
from qxor_nmr.device import NMRDevice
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
        if isinstance(target := pass_manager_config.target, NMRTarget) and target.device.is_large:
            start.append(RefuseLargeGates(target.device))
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
        else:
            passes.append([TakeDetours(target), *self._pulse_passes(device)])
        passes.append(WarnOfDecay(target))
        return passes

    def _pulse_passes(self, device: NMRDevice) -> list[TransformationPass]:
        # Designs for more spins take minutes, which only a shared channel makes unavoidable.
        if device.shares_channels or (self.robust and device.n_spins <= 3):
            # On a shared channel every flip is a long pulse of its own.
            merging = [FewestFlips(), MergePulses()] if device.shares_channels else []
            designing = [FreeAnglesToFrames(device), DesignPulses(device, self.robust)]
            return [MergePulses(), *merging, *designing]
        shortening = [ShortestCouplings(device), MergePulses(), FewestFlips()]
        echoing = [EchoCouplings()] if self.robust else []
        return [*shortening, *echoing, MergePulses(), TrimForCoupling(device)]


class RobustSchedulingPlugin(SchedulingPlugin):
    """The pulse compiler, at every level, with gates that withstand drift and pulse errors."""

    robust = True
