"""A runtime for retention: xPos attention without the softmax.

>>> import retain
>>> stream = retain.Stream(retain.Model())
>>> text = "".join(stream.generate("It is a truth", max_tokens=50))
"""

from . import _native
from ._check import Check, Diagnosis, Report, check
from ._model import BUNDLED_MODEL, Model, Tokenizer
from ._native import BusyError, Error
from ._operators import Attention, Retention, alibi_slopes
from ._prefix_cache import CacheStatistics, PrefixCache
from ._scheduler import Event, Job, Scheduler, SchedulerStatistics, Usage
from ._scorer import Score, Scorer
from ._spec import Spec
from ._states import Cache, State
from ._stream import Stream, feed_batch
from ._threads import code_path, get_num_threads, set_num_threads

__version__: str = _native.version

__all__ = [
    "BUNDLED_MODEL",
    "Attention",
    "BusyError",
    "Cache",
    "CacheStatistics",
    "Check",
    "Diagnosis",
    "Error",
    "Event",
    "Job",
    "Model",
    "PrefixCache",
    "Report",
    "Retention",
    "Scheduler",
    "SchedulerStatistics",
    "Score",
    "Scorer",
    "Spec",
    "State",
    "Stream",
    "Tokenizer",
    "Usage",
    "alibi_slopes",
    "check",
    "code_path",
    "feed_batch",
    "get_num_threads",
    "set_num_threads",
]

# So that pickles name the package, and outlast a change to its private modules.
for _public in (Attention, Cache, Model, Retention, Score, Spec, State, Stream, Tokenizer):
    _public.__module__ = __name__
for _result in (BusyError, CacheStatistics, Event, SchedulerStatistics, Usage):
    _result.__module__ = __name__
