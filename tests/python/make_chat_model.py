"""Writes tests/data/chat: a tiny Llama with random weights, a tokenizer and a chat template."""

import json
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM

FOLDER = Path(__file__).parents[1] / "data/chat"
TEXT = "system user assistant It is a truth universally acknowledged, that a single man in want"
TEMPLATE = """\
{%- for message in messages %}
    {{- '<|turn|>' + message.role + '\\n' + message.content + '<|end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|turn|>assistant\\n' }}
{%- endif %}
"""

if __name__ == "__main__":
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=320,
        special_tokens=["<|turn|>", "<|end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
    )
    tokenizer.train_from_iterator([TEXT], trainer)

    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=tokenizer.get_vocab_size(),
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
        max_position_embeddings=256,
        initializer_range=0.4,
        bos_token_id=None,
        eos_token_id=1,
    )
    LlamaForCausalLM(config).bfloat16().save_pretrained(FOLDER)
    sampling = {"do_sample": True, "temperature": 0.6, "top_k": 30, "eos_token_id": 1}
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|end|>"}
    (FOLDER / "generation_config.json").write_text(json.dumps(sampling) + "\n")
    (FOLDER / "tokenizer_config.json").write_text(json.dumps(settings) + "\n")
    (FOLDER / "chat_template.jinja").write_text(TEMPLATE)
    tokenizer.save(str(FOLDER / "tokenizer.json"), pretty=False)
