"""Kept tokens in a tiny random Llama, held to a plain attention that is put into transformers."""

import pytest
import torch
from decoders import SIZES, peak_error, random_model, retain, their_logits, write_config
from safetensors.torch import load_file, save_file

TOLERANCE = 2e-5
TOKENS = 300
TRAINED_LENGTH = 100
BASE = 500.0


def attend(layer, x, keep, window):
    """Turns each query by its distance from each key, and no key at all."""
    q, k, v = (
        projection(x[0]).unflatten(1, (-1, layer.head_dim)).double()
        for projection in (layer.q_proj, layer.k_proj, layer.v_proj)
    )
    k, v = (each.repeat_interleave(layer.num_key_value_groups, 1) for each in (k, v))
    q, k = (torch.complex(*each.chunk(2, -1)) for each in (q, k))
    n = torch.arange(len(v))
    m = n[:, None]
    distance = torch.where(n < keep, m.clamp(max=keep + window - 1), m) - n
    theta = BASE ** -(torch.arange(q.shape[-1]).double() / q.shape[-1])
    turn = torch.exp(1j * distance[..., None] * theta)
    scores = torch.einsum("mhi,nhi,mni->hmn", q, k.conj(), turn).real / layer.head_dim**0.5
    sees = (n <= m) & ((n < keep) | (n > m - window))
    weights = scores.masked_fill(~sees, -torch.inf).softmax(-1)
    return layer.o_proj(torch.einsum("hmn,nhc->mhc", weights, v).flatten(1).float())[None]


@pytest.mark.parametrize(
    ("flags", "keep", "window"),
    [
        ([], 4, TRAINED_LENGTH - 4),
        (["--keep=70"], 70, TRAINED_LENGTH - 70),
        (["--mask=window", "--block=20"], 4, 20),
        (["--mask=window", "--block=20", "--keep=0"], 0, 20),
        (["--mask=causal"], 0, TOKENS),
    ],
)
def test_logits_past_the_kept_tokens_and_the_window(tmp_path, flags, keep, window):
    torch.manual_seed(0)
    keys = {"num_key_value_heads": 2, "max_position_embeddings": TRAINED_LENGTH, "rope_theta": BASE}
    write_config(folder := tmp_path / "model", SIZES | keys | {"model_type": "llama"})
    model = random_model(folder)
    model.save_pretrained(folder)
    ids = torch.randint(SIZES["vocab_size"], (TOKENS,))
    causal = their_logits(model, ids)
    for block in model.model.layers:
        block.self_attn.forward = lambda hidden_states, layer=block.self_attn, **_: (
            attend(layer, hidden_states, keep, window),
            None,
        )
    expected = their_logits(model, ids)
    assert peak_error(expected[: keep + window], causal[: keep + window]) < TOLERANCE
    assert (peak_error(expected, causal) > 0.01) == (window < TOKENS)

    save_file({"input_ids": ids}, tmp_path / "ids")
    files = ["--ids", tmp_path / "ids", "--logits", tmp_path / "logits"]
    retain("score", "--model", folder, *files, *flags)
    assert peak_error(load_file(tmp_path / "logits")["logits"], expected) < TOLERANCE
