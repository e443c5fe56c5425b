from .evaluation import Evaluation
from .lightning_callback import LightningLeakageCallback
from .monitor import LeakageMonitor
from .transformers_callback import LeakageCallback

__all__ = ["Evaluation", "LeakageCallback", "LeakageMonitor", "LightningLeakageCallback"]
