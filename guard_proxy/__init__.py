"""guard-proxy: a fast LLM guardrail. Each name is imported on first use, so importing the package costs nothing."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from guard_proxy.calibration.binning import apply_binning_map as apply_binning_map
    from guard_proxy.calibration.binning import fit_binning_map as fit_binning_map
    from guard_proxy.calibration.gate import GATE_STATES as GATE_STATES
    from guard_proxy.calibration.gate import apply_confidence_gate as apply_confidence_gate
    from guard_proxy.calibration.gate import check_min_confidence as check_min_confidence
    from guard_proxy.calibration.gate import check_min_confidence_map as check_min_confidence_map
    from guard_proxy.calibration.gate import flag_low_confidence as flag_low_confidence
    from guard_proxy.calibration.gate import resolve_min_confidence as resolve_min_confidence
    from guard_proxy.calibration.metrics import ece_score as ece_score
    from guard_proxy.calibration.profile import Calibration as Calibration
    from guard_proxy.calibration.profile import fit_calibration as fit_calibration
    from guard_proxy.calibration.scaling import fit_binning as fit_binning
    from guard_proxy.calibration.temperature import fit_one_temperature as fit_one_temperature
    from guard_proxy.calibration.temperature import fit_temperature_map as fit_temperature_map
    from guard_proxy.calibration.temperature import fit_temperatures as fit_temperatures
    from guard_proxy.calibration.thresholds import fit_abstention_thresholds as fit_abstention_thresholds
    from guard_proxy.entities.config import EntitiesConfig as EntitiesConfig
    from guard_proxy.entities.finders import Finders as Finders
    from guard_proxy.entities.finding import Finding as Finding
    from guard_proxy.entities.vault import Vault as Vault
    from guard_proxy.errors import GuardProxyError as GuardProxyError
    from guard_proxy.errors import InputError as InputError
    from guard_proxy.errors import ModelUnavailable as ModelUnavailable
    from guard_proxy.errors import Overloaded as Overloaded
    from guard_proxy.errors import PolicyError as PolicyError
    from guard_proxy.guard import Guard as Guard
    from guard_proxy.models.builtin.embedder import load_embedder as load_embedder
    from guard_proxy.models.builtin.model import load_builtin as load_builtin
    from guard_proxy.models.calibrated import Calibrated as Calibrated
    from guard_proxy.models.protocol import Model as Model
    from guard_proxy.models.shortlist import cached_embed_fn as cached_embed_fn
    from guard_proxy.models.shortlist import embed_fn_from_agent as embed_fn_from_agent
    from guard_proxy.models.shortlist import predict_shortlist as predict_shortlist
    from guard_proxy.models.shortlist import shortlist_choice as shortlist_choice
    from guard_proxy.policy.decision import Decision as Decision
    from guard_proxy.policy.load import load_policy as load_policy
    from guard_proxy.policy.load import parse_policy as parse_policy
    from guard_proxy.policy.policy import Policy as Policy
    from guard_proxy.questions.kinds import QTYPE_NAMES as QTYPE_NAMES
    from guard_proxy.questions.kinds import QTYPES as QTYPES
    from guard_proxy.questions.presets import email_questions as email_questions
    from guard_proxy.questions.presets import guard_questions as guard_questions
    from guard_proxy.questions.presets import moderation_questions as moderation_questions
    from guard_proxy.questions.presets import router_questions as router_questions
    from guard_proxy.questions.presets import triage_questions as triage_questions
    from guard_proxy.questions.reading import Reading as Reading
    from guard_proxy.questions.spec import render_options as render_options
    from guard_proxy.questions.types import Answer as Answer
    from guard_proxy.questions.types import Question as Question
    from guard_proxy.questions.types import answer_confidence as answer_confidence
    from guard_proxy.questions.types import confidence_from_probs as confidence_from_probs
    from guard_proxy.rows import Row as Row
    from guard_proxy.rows import read_rows as read_rows
    from guard_proxy.text.email import clean_email_body as clean_email_body
    from guard_proxy.text.email import email_state as email_state
    from guard_proxy.text.language import analyse as analyse
    from guard_proxy.text.language import is_english as is_english
    from guard_proxy.text.language import language_of as language_of
    from guard_proxy.text.script import detect_script as detect_script
    from guard_proxy.text.segment import Segment as Segment
    from guard_proxy.text.segment import Submission as Submission
    from guard_proxy.training.scoring import proper_reward as proper_reward
    from guard_proxy.training.scoring import td_lambda_targets as td_lambda_targets

_EXPORTS = {
    "calibration.binning": "fit_binning_map apply_binning_map",
    "calibration.gate": "check_min_confidence check_min_confidence_map resolve_min_confidence flag_low_confidence "
    "apply_confidence_gate GATE_STATES",
    "calibration.metrics": "ece_score",
    "calibration.profile": "Calibration fit_calibration",
    "calibration.scaling": "fit_binning",
    "calibration.temperature": "fit_one_temperature fit_temperature_map fit_temperatures",
    "calibration.thresholds": "fit_abstention_thresholds",
    "entities.config": "EntitiesConfig",
    "entities.finders": "Finders",
    "entities.finding": "Finding",
    "entities.vault": "Vault",
    "errors": "GuardProxyError PolicyError InputError ModelUnavailable Overloaded",
    "guard": "Guard",
    "models.builtin.embedder": "load_embedder",
    "models.builtin.model": "load_builtin",
    "models.calibrated": "Calibrated",
    "models.protocol": "Model",
    "models.shortlist": "shortlist_choice predict_shortlist embed_fn_from_agent cached_embed_fn",
    "policy.decision": "Decision",
    "policy.load": "load_policy parse_policy",
    "policy.policy": "Policy",
    "questions.kinds": "QTYPES QTYPE_NAMES",
    "questions.presets": "guard_questions moderation_questions router_questions triage_questions email_questions",
    "questions.reading": "Reading",
    "questions.spec": "render_options",
    "questions.types": "Question Answer answer_confidence confidence_from_probs",
    "rows": "Row read_rows",
    "text.email": "clean_email_body email_state",
    "text.language": "analyse is_english language_of",
    "text.script": "detect_script",
    "text.segment": "Segment Submission",
    "training.scoring": "proper_reward td_lambda_targets",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

if not TYPE_CHECKING:
    # The torch-only names stay out, so that `import *` works without torch.
    __all__ = sorted(name for name, module in _HOMES.items() if not module.startswith("training"))

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
