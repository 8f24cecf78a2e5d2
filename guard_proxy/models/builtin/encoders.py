"""The pretrained encoders, and getting their files from the model hub or the user's folder."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from guard_proxy.errors import ModelUnavailable

WEIGHTS = "model.safetensors"
VOCABULARY = "sentencepiece.bpe.model"
VOCABULARY_SIZE = 250_002
WORD_VECTORS = "embeddings.word_embeddings.weight"
ATTENTION_HEADS = 12
_VOCABULARY_SHA256 = "cfc8146abe2a0488e9e2a0c56de7952f7c11ab059eca145a0a727afce0db2865"


@dataclass(frozen=True)
class Encoder:
    """A BERT-shaped encoder. All of ours share XLM-R's vocabulary, so text is tokenised once."""

    name: str
    sha256: str
    width: int
    epsilon: float
    first_position: int

    @property
    def repository(self) -> str:
        return f"sentence-transformers/{self.name}"

    def fetch(self, file: str, folder: Path | None) -> Path:
        """A file of this encoder: from `folder/<name>/` where the user names a folder, else from the hub."""
        if folder is None:
            return self._download(file)
        path = folder / self.name / file
        if not path.is_file():
            raise ModelUnavailable(f"{path} is missing: copy it from https://huggingface.co/{self.repository}")
        return path

    def _download(self, file: str) -> Path:
        from huggingface_hub import hf_hub_download

        try:
            path = Path(hf_hub_download(self.repository, file))
        except Exception as error:  # The hub client lets its transports' own errors through.
            raise ModelUnavailable(
                f"cannot download {file} of {self.repository} from the model hub ({type(error).__name__}: {error}). "
                "The first start needs the network, or a folder of encoders named by `model.encoder` in the policy"
            ) from error
        with path.open("rb") as stream:
            found = hashlib.file_digest(stream, "sha256").hexdigest()
        if found != (self.sha256 if file == WEIGHTS else _VOCABULARY_SHA256):
            raise ModelUnavailable(f"{path.resolve()} does not match its recorded checksum: delete it and start again")
        return path


SMALL = Encoder(
    "paraphrase-multilingual-MiniLM-L12-v2",
    "eaa086f0ffee582aeb45b36e34cdd1fe2d6de2bef61f8a559a1bbc9bd955917b",
    width=384,
    epsilon=1e-12,
    first_position=0,
)
BASE = Encoder(
    "paraphrase-multilingual-mpnet-base-v2",
    "b5722100700c48b74c9c199c5f39ff9493c94d1497f719e791d4bc3861d7714a",
    width=768,
    epsilon=1e-5,
    first_position=2,
)
