"""OpenAI's JavaScript client, and lm-evaluation-harness."""

import json
import math
import os
import subprocess
from pathlib import Path

import pytest
from server import CHAT, COMPLETIONS, HELLO, ROOT, retain

AUSTEN = ROOT / "models/austen"
PAIRS = [
    ("It is a truth universally", " acknowledged", " cheese"),
    ("I beg your", " pardon", " carriage"),
    ("She had not the smallest", " idea", " although"),
]


def test_the_javascript_client(server):
    if not Path(os.environ.get("NODE_PATH", ""), "openai").is_dir():
        pytest.skip("npm could not install OpenAI's JavaScript client")
    printed = subprocess.check_output(["node", Path(__file__).with_name("client.cjs"), server.url])
    reply = server.ask(CHAT, {"messages": HELLO, "seed": 5, "max_tokens": 24})[1]
    text = server.ask(COMPLETIONS, {"prompt": "It is", "seed": 5})[1]
    assert json.loads(printed) == {
        "replies": [reply["choices"][0]["message"]["content"]] * 2,
        "text": text["choices"][0]["text"],
        "refused": "tools",
    }


def log_probability(text):
    score = json.loads(retain("score", "--json", "--model", AUSTEN, input=text.encode()).stdout)
    return -score["scored_tokens"] * math.log(score["perplexity"])


def test_the_harness_gets_the_scores_and_the_text_of_the_command(austen, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    import datasets
    import lm_eval
    from lm_eval.tasks import TaskManager

    rows = datasets.Dataset.from_list([{"start": a, "ends": [b, c]} for a, b, c in PAIRS])
    common = {
        "custom_dataset": lambda **_: {"test": rows},
        "test_split": "test",
        "doc_to_text": "<|begin|>{{start}}",  # The harness sends ids, and adds no begin token.
        "target_delimiter": "",
    }
    choose = {"output_type": "multiple_choice", "doc_to_choice": "ends", "doc_to_target": 0}
    write = {
        "output_type": "generate_until",
        "doc_to_target": "{{ends[0]}}",
        "generation_kwargs": {"until": [".", ","], "max_gen_toks": 12, "temperature": 0},
    }
    results = lm_eval.simple_evaluate(
        model="local-completions",
        model_args={
            "base_url": austen.url + COMPLETIONS,
            "model": str(AUSTEN),
            "tokenizer_backend": "huggingface",
            "max_retries": 1,
        },
        batch_size=4,
        tasks=[common | choose | {"task": "choose"}, common | write | {"task": "write"}],
        task_manager=TaskManager(include_defaults=False),
        bootstrap_iters=0,
        torch_random_seed=None,
    )
    assert results["results"]["choose"]["acc,none"] == 1
    samples = results["samples"]
    for (start, *ends), chosen, written in zip(
        PAIRS, samples["choose"], samples["write"], strict=True
    ):
        expected = [log_probability(start + end) - log_probability(start) for end in ends]
        assert [score for score, _ in chosen["filtered_resps"]] == pytest.approx(expected, abs=1e-3)
        flags = ["--temperature", 0, "-n", 12, "--stop", ".", "--stop", ","]
        printed = retain("generate", start, *flags).stdout.decode()
        assert written["filtered_resps"] == [printed.removeprefix(start).rstrip("\n")]
