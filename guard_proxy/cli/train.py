"""`guard-proxy train`: fit a policy's own questions to their examples, and store the result."""

import argparse
import os
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from guard_proxy.errors import InputError
from guard_proxy.models.builtin.embedder import load_embedder
from guard_proxy.models.panel import trained_file
from guard_proxy.models.shortlist import cached_embed_fn
from guard_proxy.models.taught.fit import Fitted, fit_lesson
from guard_proxy.models.taught.grams import Floats
from guard_proxy.models.taught.store import fingerprint, save_heads
from guard_proxy.policy.lessons import MAX_EXAMPLES, Lesson
from guard_proxy.policy.load import load_policy

_FEW = 5
_MOST_NAMED = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--policy", type=Path, default=Path("policy.yaml"), metavar="FILE", help="default: policy.yaml")
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="default: the policy's `trained`, or else NAME.trained.npz beside it"
    )


def run(args: argparse.Namespace) -> int:
    policy = load_policy(args.policy)
    lessons = [lesson for lesson in policy.own.lessons.values() if lesson.examples]
    if not lessons:
        raise InputError(f"{policy.source} has no question with `examples`, no `faqs` and no `nlu`: nothing to train")
    named = trained_file(policy)
    out: Path = args.out or named or args.policy.with_suffix(".trained.npz")
    if not out.parent.is_dir():
        raise InputError(f"cannot write {out}: there is no folder {out.parent}")
    if out.suffix != ".npz" and out.exists():
        raise InputError(f"{out} exists and is not a .npz file; choose another name")
    embedder = load_embedder(policy.config.model.encoder)

    def embed_with_progress(texts: Sequence[str]) -> Floats:
        shown = tqdm(texts, desc="reading examples", delay=1, leave=False, disable=None)
        return np.concatenate([embedder.embed([text]) for text in shown])

    embed, heads = cached_embed_fn(embed_with_progress, MAX_EXAMPLES), {}
    for lesson in lessons:
        started = time.perf_counter()
        fitted = heads[fingerprint(lesson, embedder.name)] = fit_lesson(lesson, embed)
        print(_report(lesson, fitted, time.perf_counter() - started), flush=True)
    save_heads(out, heads)
    print(f"Wrote {out}")
    if named is None or named.resolve() != out.resolve():
        print(f"To use it, add this line to {policy.source}:\n  trained: {os.path.relpath(out, policy.own.folder)}")
    return 0


def _report(lesson: Lesson, fitted: Fitted, seconds: float) -> str:
    question = lesson.question
    line = f"{question.id}: {len(lesson.examples):,} examples, {len(question.options)} options, {seconds:.1f} s"
    if fitted.held_out:
        line += f"; {fitted.right / fitted.held_out:.0%} right of {fitted.held_out:,} held out in turn"
    counts = np.bincount([option for _, option in lesson.examples], minlength=len(question.options))
    thin = [option for at, option in enumerate(question.options) if counts[at] < _FEW and at != lesson.otherwise]
    if thin:
        line += f"\n  under {_FEW} examples: {', '.join(thin[:_MOST_NAMED])}{', …' if thin[_MOST_NAMED:] else ''}"
    return line
