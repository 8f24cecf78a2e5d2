"""Every dialect, by the path that it is served at."""

from collections.abc import Mapping

from guard_proxy.wire.chat import CHAT
from guard_proxy.wire.completions import COMPLETIONS
from guard_proxy.wire.dialect import Dialect
from guard_proxy.wire.embeddings import EMBEDDINGS
from guard_proxy.wire.messages import COUNT_TOKENS, MESSAGES
from guard_proxy.wire.responses import COMPACT, INPUT_TOKENS, RESPONSES

_ALL: tuple[Dialect, ...] = (CHAT, RESPONSES, COMPLETIONS, EMBEDDINGS, MESSAGES, COUNT_TOKENS, INPUT_TOKENS, COMPACT)
DIALECTS: Mapping[str, Dialect] = {dialect.path: dialect for dialect in _ALL}
