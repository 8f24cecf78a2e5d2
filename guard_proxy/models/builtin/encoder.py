"""The pretrained encoder, and getting its files from the model hub or the user's folder."""

import hashlib
from pathlib import Path

from guard_proxy.errors import ModelUnavailable

REPOSITORY = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
WEIGHTS = "model.safetensors"
VOCABULARY = "sentencepiece.bpe.model"
_SHA256 = {
    WEIGHTS: "eaa086f0ffee582aeb45b36e34cdd1fe2d6de2bef61f8a559a1bbc9bd955917b",
    VOCABULARY: "cfc8146abe2a0488e9e2a0c56de7952f7c11ab059eca145a0a727afce0db2865",
}

VOCABULARY_SIZE = 250_002
WIDTH = 384
ATTENTION_HEADS = 12
EPSILON = 1e-12
WORD_VECTORS = "embeddings.word_embeddings.weight"


def fetch(file: str, folder: Path | None) -> Path:
    """One of the encoder's files: from the folder where the user names one, else from the hub."""
    if folder is None:
        return _download(file)
    if not (folder / file).is_file():
        raise ModelUnavailable(f"{folder / file} is missing: copy it from https://huggingface.co/{REPOSITORY}")
    return folder / file


def origin(folder: Path | None) -> str:
    """Tells apart the pretrained weights that a cached part was built from."""
    if folder is None:
        return _SHA256[WEIGHTS]
    weights = fetch(WEIGHTS, folder)
    return f"{weights.resolve()} {weights.stat().st_mtime_ns}"


def _download(file: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        path = Path(hf_hub_download(REPOSITORY, file))
    except Exception as error:  # The hub client lets its transports' own errors through.
        raise ModelUnavailable(
            f"cannot download {file} of {REPOSITORY} from the model hub ({type(error).__name__}). "
            "The first start needs the network, or a folder with the encoder, named by `model.encoder` in the policy"
        ) from error
    with path.open("rb") as stream:
        if hashlib.file_digest(stream, "sha256").hexdigest() != _SHA256[file]:
            raise ModelUnavailable(f"{path.resolve()} does not match its recorded checksum: delete it and start again")
    return path
