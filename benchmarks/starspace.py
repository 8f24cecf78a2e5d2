"""A StarSpace-style head on the features of the product's own, to compare the two in benchmarks/questions.py.

Texts and labels share one space. A label's place is that of its description, plus an offset that is learnt.
"""

import numpy as np
import torch

from guard_proxy.models.taught.grams import Vocabulary
from guard_proxy.models.taught.head import Texts

WIDTH, EPOCHS, BATCH, RATE = 128, 10, 32, 4e-4
POSITIVE_MARGIN, NEGATIVE_MARGIN = 0.8, -0.4


def starspace(train: Texts, options: np.ndarray, labels: Texts, test: Texts) -> np.ndarray:
    """The cosines of the test texts with each label."""
    torch.manual_seed(0)
    vocabulary = Vocabulary.of(train.texts, 60_000)
    centre = train.vectors.mean(0)
    # Starting from the encoder's own main directions is what makes the descriptions a prior.
    directions = np.linalg.svd(train.vectors - centre, full_matrices=False)[2][:WIDTH]
    dense = torch.nn.Parameter(torch.tensor(directions.T))
    grams = torch.nn.EmbeddingBag.from_pretrained(
        torch.zeros(len(vocabulary.hashes), len(directions)), freeze=False, mode="sum", sparse=True
    )
    offsets = torch.nn.Parameter(torch.zeros(len(labels.texts), len(directions)))
    rows = {text: vocabulary.row(text) for given in (train, test) for text in given.texts}

    def cosines(given: Texts) -> torch.Tensor:
        columns, values = zip(*(rows[text] for text in given.texts), strict=True)
        starts = torch.tensor(np.cumsum([0, *map(len, columns[:-1])]))
        spelt = grams(torch.tensor(np.concatenate(columns)), starts, torch.tensor(np.concatenate(values)))
        texts = torch.tensor(given.vectors - centre) @ dense + spelt
        places = torch.tensor(labels.vectors - centre) @ dense + offsets
        return torch.nn.functional.normalize(texts) @ torch.nn.functional.normalize(places).T

    optimisers = [torch.optim.Adam([dense, offsets], RATE), torch.optim.SparseAdam(list(grams.parameters()), RATE)]
    random = np.random.default_rng(0)
    for _ in range(EPOCHS):
        for members in np.array_split(random.permutation(len(options)), len(options) // BATCH):
            scores, right = cosines(train[members]), torch.tensor(options[members])[:, None]
            rival = scores.scatter(1, right, -1).amax(1)
            loss = (POSITIVE_MARGIN - scores.gather(1, right)).relu().mean() + (NEGATIVE_MARGIN + rival).relu().mean()
            loss.backward()
            for optimiser in optimisers:
                optimiser.step()
                optimiser.zero_grad()
    with torch.no_grad():
        return cosines(test).numpy()
