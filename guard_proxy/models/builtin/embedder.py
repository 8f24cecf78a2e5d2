"""Sentence vectors from the stock encoder, which fine-tuning has not bent towards our own questions."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from guard_proxy.models.builtin.encoder import REPOSITORY, VOCABULARY, WEIGHTS, WIDTH, fetch, origin
from guard_proxy.models.builtin.runtime import Session, word_vectors, words_folder
from guard_proxy.models.builtin.store import built
from guard_proxy.models.builtin.tokens import Tokenizer, framed, windows
from guard_proxy.models.builtin.weights import Floats


class Embedder:
    name = f"{REPOSITORY.partition('/')[2]}-int8"

    def __init__(self, folder: Path | None) -> None:
        def build(target: Path) -> None:
            from guard_proxy.models.builtin.graph import write_encoder

            write_encoder(target / "graph.onnx", fetch(WEIGHTS, folder), layers=12, trained={})

        self._tokenize = load_tokenizer(folder)
        self._words = word_vectors(folder)
        self._session = Session(built("embedder", origin(folder), build) / "graph.onnx")

    def embed(self, texts: Sequence[str]) -> Floats:
        """One unit vector a text: the mean over all of its windows."""
        vectors = np.zeros((len(texts), WIDTH), np.float32)
        for vector, text in zip(vectors, texts, strict=True):
            ids = self._tokenize(text).ids
            for start, end in windows(len(ids)):
                vector += self._session(self._words(framed(ids[start:end])))
            vector /= np.linalg.norm(vector)
        return vectors


@cache
def load_tokenizer(folder: Path | None) -> Tokenizer:
    return Tokenizer(words_folder(folder) / VOCABULARY)


_embedder = cache(Embedder)


def load_embedder(encoder: Path | None = None) -> Embedder:
    return _embedder(encoder)
