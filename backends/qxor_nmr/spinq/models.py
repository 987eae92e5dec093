"""The SpinQ machines that can be driven."""

import os
from typing import Literal, NamedTuple

from qxor_common.checks import check_choice, invalid
from qxor_nmr.device import NMRDevice
from qxor_nmr.spinq.protocol.tasks import ACQUISITIONS_PER_MATRIX, RECOVERY_S

ModelName = Literal["lab", "mini", "triangulum"]


class MachineModel(NamedTuple):
    name: ModelName
    title: str
    n_spins: int
    port: int
    device: str
    seconds_per_task: float


_LAB_SECONDS = ACQUISITIONS_PER_MATRIX * RECOVERY_S
MODELS = {
    model.name: model
    for model in (
        MachineModel("lab", "Gemini Lab", 2, 8181, "gemini-lab", _LAB_SECONDS),
        # No time is published for the Mini. The Triangulum's public log shows 106 to 122 s.
        MachineModel("mini", "Gemini Mini", 2, 8989, "gemini", _LAB_SECONDS),
        MachineModel("triangulum", "Triangulum", 3, 55444, "triangulum", 114.0),
    )
}


def choose_model(
    name: ModelName | None, device: str | os.PathLike[str] | NMRDevice | None
) -> tuple[MachineModel, NMRDevice]:
    """The model and its device, either of which suggests the other."""
    check_choice("model", name, (None, *MODELS))
    loaded = NMRDevice.load(MODELS[name or "lab"].device if device is None else device)
    model = MODELS[name or ("triangulum" if loaded.channels == [[0, 1, 2]] else "lab")]
    if loaded.n_spins != model.n_spins:
        count = {2: "two", 3: "three"}[model.n_spins]
        raise invalid("device", f"a {count}-spin device, as the {model.title} is", loaded.name)
    return model, loaded
