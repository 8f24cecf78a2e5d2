"""OpenAI's Embeddings."""

from guard_proxy.wire.body import Json
from guard_proxy.wire.dialect import Textless
from guard_proxy.wire.openai import SETTINGS, OpenAIDialect
from guard_proxy.wire.parsed import Parsed
from guard_proxy.wire.parts import handler_for
from guard_proxy.wire.reader import Reader


class Embeddings(Textless, OpenAIDialect):
    name = "embeddings"
    path = "/v1/embeddings"

    def read(self, body: Json) -> Parsed:
        reader = Reader(body, handler_for)
        reader.prompts("input")
        reader.rest(("input",), SETTINGS)
        return reader.parsed("embedding")


EMBEDDINGS = Embeddings()
