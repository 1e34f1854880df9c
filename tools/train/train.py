"""Trains a tokenizer and a small model on a text file, for `retain --model`."""

import argparse
import math
import os
import sys
import time
from pathlib import Path

import torch
from muon import Muon
from presets import MIXERS, preset_keys
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from torch import Tensor
from torch.nn import functional

from retain.torch import Model

BEGIN_TOKEN = "<|begin|>"
SMALLEST_VOCABULARY = 257  # Every byte, and the begin token.
WARM_UP_STEPS = 50
REPORT_EVERY = 50


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tools/train/run",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("text", type=Path, help="a UTF-8 text file")
    add("-o", "--output", type=Path, required=True, help="the model directory to create")
    add("--preset", choices=MIXERS, default="xpos-retention", help="how positions are mixed")
    add("--steps", type=int, default=3000, help="optimiser steps")
    add("--batch", type=int, default=8, help="windows per step")
    add("--window", type=int, default=512, help="tokens per window; twice the xPos scale base")
    add("--vocabulary", type=int, default=1024, help="most tokens in the vocabulary")
    add("--width", type=int, default=128, help="model width")
    add("--layers", type=int, default=4, help="number of layers")
    add("--heads", type=int, default=4, help="heads per layer")
    add("--learning-rate", type=float, default=4e-3, help="peak learning rate")
    add("--dropout", type=float, default=0.1, help="dropout on each sublayer's output")
    add("--seed", type=int, default=0, help="seeds the weights and the choice of windows")
    args = parser.parse_args()

    least = {"window": 16, "vocabulary": SMALLEST_VOCABULARY}
    for name in ("steps", "batch", "window", "vocabulary", "width", "layers", "heads"):
        if getattr(args, name) < least.get(name, 1):
            parser.error(f"--{name} must be at least {least.get(name, 1)}")
    if args.width % (2 * args.heads):
        parser.error(f"--width {args.width} does not split into {args.heads} heads of whole pairs")
    for name in ("model.safetensors", "config.json", "tokenizer.json"):
        if (args.output / name).exists():
            parser.error(f"{args.output} already holds a model's {name}")
    return args


def train_tokenizer(text: str, vocabulary: int) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocabulary,
        special_tokens=[BEGIN_TOKEN],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([text], trainer)
    return tokenizer


def sample_windows(ids: Tensor, batch: int, window: int, begin_token: int) -> Tensor:
    """[batch, window + 1] ids from random places in the text."""
    starts = torch.randint(len(ids) - window, (batch, 1))
    windows = ids[starts + torch.arange(window + 1)]
    # A long stream forgets its begin token, so the model must not come to lean on it.
    windows[torch.rand(batch) < 1 / 8, 0] = begin_token
    return windows


def make_optimizers(model: Model, rate: float) -> list[torch.optim.Optimizer]:
    """Muon for the layers' matrices, AdamW for the embedding and the norms."""
    matrices = [p for p in model.layers.parameters() if p.ndim == 2]
    norms = [p for p in model.parameters() if p.ndim == 1]
    return [
        Muon(matrices, rate, weight_decay=0.1),
        torch.optim.AdamW([model.embedding.weight, *norms], rate, (0.9, 0.99), weight_decay=0.01),
    ]


def fit(model: Model, ids: Tensor, begin_token: int, args: argparse.Namespace) -> None:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    print("training on", torch.cuda.get_device_name() if device.type == "cuda" else "the CPU")
    model.to(device)
    optimizers = make_optimizers(model, args.learning_rate)
    start = time.monotonic()
    for step in range(1, args.steps + 1):
        windows = sample_windows(ids, args.batch, args.window, begin_token).to(device)
        logits = model(windows[:, :-1])
        loss = functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, error_if_nonfinite=True)
        schedule = min(step / WARM_UP_STEPS, 1 - (step - 1) / args.steps)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = args.learning_rate * schedule
            optimizer.step()
            optimizer.zero_grad()
        if step % REPORT_EVERY == 0 or step == args.steps:
            bits, minutes = loss.item() / math.log(2), (time.monotonic() - start) / 60
            print(f"step {step}/{args.steps}: {bits:.2f} bits/token, {minutes:.1f} min", flush=True)
    model.cpu()


def train(args: argparse.Namespace) -> None:
    text = args.text.read_text(encoding="utf-8-sig")
    tokenizer = train_tokenizer(text, args.vocabulary)
    ids = torch.tensor(tokenizer.encode(text).ids)
    if len(ids) <= args.window:
        raise ValueError(f"{args.text} has {len(ids)} tokens, too few for --window {args.window}")
    args.output.mkdir(parents=True, exist_ok=True)
    if not os.access(args.output, os.W_OK):
        raise PermissionError(f"cannot write to {args.output}")

    torch.manual_seed(args.seed)
    torch.set_flush_denormal(True)
    key_dim = args.width // args.heads
    begin_token = tokenizer.get_vocab()[BEGIN_TOKEN]
    model = Model(
        vocab_size=tokenizer.get_vocab_size(),
        bos_token_id=begin_token,
        tie_word_embeddings=True,
        hidden_size=args.width,
        num_hidden_layers=args.layers,
        value_dim=2 * key_dim,
        intermediate_size=3 * args.width,
        dropout=args.dropout,
        **preset_keys(args.preset, args.heads, key_dim, args.window / 2),
    )
    print(f"{len(ids):,} tokens, {sum(p.numel() for p in model.parameters()):,} weights")
    fit(model, ids, begin_token, args)
    model.save(args.output, torch.bfloat16)
    tokenizer.save(str(args.output / "tokenizer.json"), pretty=False)


def main() -> None:
    args = parse_arguments()
    try:
        train(args)
    except (OSError, ValueError) as error:
        is_encoding = isinstance(error, UnicodeDecodeError)
        cause = f"{args.text} is not UTF-8: {error}" if is_encoding else error
        print(f"train: {cause}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
