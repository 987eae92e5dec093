from .analysis.diagnostics import diagnose as diagnose
from .analysis.tomography import tomography as tomography
from .execution.backends import get_backend as get_backend
from .execution.options import ExecutionOptions as ExecutionOptions
from .execution.plan import Budget as Budget
from .execution.resuming import resumable as resumable
from .models.files import load_model as load_model
from .models.files import save_model as save_model
from .models.qasm import to_qasm as to_qasm
from .models.qelm import QELMClassifier as QELMClassifier
from .models.qelm import QELMRegressor as QELMRegressor
from .models.qelm_cv import QELMClassifierCV as QELMClassifierCV
from .models.qelm_features import QELMFeatures as QELMFeatures
from .models.vqc import VQCClassifier as VQCClassifier
from .models.xor import make_xor as make_xor
from .models.xor import xor_qelm as xor_qelm
from .models.xor import xor_vqc as xor_vqc
from .nmr import NMRBackend as NMRBackend
from .nmr import NMRDevice as NMRDevice
from .nmr import SpinQBackend as SpinQBackend
from .studies.ablation import compare as compare
from .studies.accuracy import accuracy_study as accuracy_study
from .studies.noise_aware import train_noise_aware as train_noise_aware
from .studies.transpile import transpile_study as transpile_study

__version__: str
