from .checks import CachedItems
from .measure.generation import find_pending_items, generate_pending
from .measure.generation_cache import load_generation
from .measure.models import Model
from .measure.preflight import load_preflight
from .measure.reader import MeasurementReader
from .measure.session import Session
from .measure.stage import run_work_items
from .measure.versions import is_opaque
from .plan import Plan, make_plan
from .plan.roles import Role
from .plan.trials import Trial
from .reporters import create_reporters
from .score import score_trial
from .state import DecidedAudit, ScoredAudit
from .work_items import WorkItem

__all__ = [
    "CachedItems",
    "DecidedAudit",
    "MeasurementReader",
    "Model",
    "Plan",
    "Role",
    "ScoredAudit",
    "Session",
    "Trial",
    "WorkItem",
    "create_reporters",
    "find_pending_items",
    "generate_pending",
    "is_opaque",
    "load_generation",
    "load_preflight",
    "make_plan",
    "run_work_items",
    "score_trial",
]
