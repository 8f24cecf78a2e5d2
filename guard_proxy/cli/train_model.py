"""`guard-proxy train-model`: retrain the built-in model from a folder of labelled rows."""

import argparse
from importlib.util import find_spec
from pathlib import Path

from guard_proxy.errors import GuardProxyError, InputError, needs_extra


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("rows", type=Path, help="a folder or file of labelled rows")
    add("--out", type=Path, required=True, help="the folder to write, which `model.weights` in a policy then names")
    add("--examples", type=Path, help="more rows, written to fill gaps, which are drawn more often")
    add("--steps", type=int, default=4500, help="training steps; 0 only calibrates what is in --out (default: 4500)")
    add("--batch-tokens", type=int, default=3500, help="tokens in a step (default: 3500)")
    add("--encoder", type=Path, help="a folder with the pretrained encoder, in place of the model hub")
    add("--start-from", type=Path, help="go on from the weights, or the last checkpoint, in this folder")
    add("--seed", type=int, default=0)


def run(args: argparse.Namespace) -> int:
    if args.steps < 0 or args.batch_tokens < 1:
        raise InputError("--steps cannot be negative, and --batch-tokens must be at least 1")
    if not all(map(find_spec, ("torch", "transformers", "faker"))):
        raise GuardProxyError(needs_extra("training", "torch"))
    import torch

    from guard_proxy.models.builtin.embedder import load_tokenizer
    from guard_proxy.models.builtin.encoder import VOCABULARY, fetch
    from guard_proxy.models.builtin.weights import LEXICON
    from guard_proxy.training import corpus
    from guard_proxy.training.batches import Batches
    from guard_proxy.training.compose import Composer
    from guard_proxy.training.fit import Run, fit_reader, fit_scout
    from guard_proxy.training.lexicon import fit_lexicon
    from guard_proxy.training.tune import tune

    learnt, kept = corpus.load(args.rows, args.examples)
    print(f"{len(learnt):,} rows to learn from, and {len(kept):,} kept back to calibrate on")
    if not kept:
        raise InputError(f"{args.rows} has too few rows to keep any back for calibration")
    args.out.mkdir(parents=True, exist_ok=True)
    if args.steps:
        torch.manual_seed(args.seed)
        pools, vocabulary = corpus.pools(learnt), fetch(VOCABULARY, args.encoder)
        # A token costs the scout a small part of what it costs the reader, so it gets more of them.
        for fit, tokens in ((fit_reader, args.batch_tokens), (fit_scout, 3 * args.batch_tokens)):
            batches = Batches(pools, vocabulary, tokens, args.seed)
            fit(Run(batches, args.steps, args.out, args.encoder, args.start_from))
        fit_lexicon(Composer(pools, args.seed), 2 * len(learnt), load_tokenizer(args.encoder), args.out / LEXICON)
    tune(args.out, learnt, kept, args.encoder)
    print(f"Done. To use it, put this in a policy:\n\nmodel: {{weights: {args.out.resolve()}}}")
    return 0
