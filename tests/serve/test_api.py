"""The API, through OpenAI's Python client, and against what the command prints."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from server import CHAT, CHAT_MODEL, COMPLETIONS, HELLO, NO_END, Server, retain

import openai

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # Of completions, by the client.

OPENING = "It is a truth universally acknowledged, that"


def chat(server, **options):
    usual = {"model": "any", "messages": HELLO, "seed": 5, "max_tokens": 24}
    return server.client().chat.completions.create(**usual | options)


def complete(server, **options):
    usual = {"model": "any", "prompt": OPENING, "seed": 5, "max_tokens": 24}
    return server.client().completions.create(**usual | options)


def content(server, **options):
    return chat(server, **options).choices[0].message.content


def test_the_models(server, austen):
    [model] = server.client().models.list()
    assert (model.id, model.has_chat_template) == ("chat", True)
    assert server.client().models.retrieve("chat") == model
    with pytest.raises(openai.NotFoundError) as refused:
        server.client().models.retrieve("../config.json")
    assert refused.value.code == "model_not_found"
    with pytest.raises(openai.BadRequestError, match="no chat template"):
        chat(austen)


@pytest.mark.parametrize("seed", [5, 2**63 + 1])
def test_a_reply_is_the_one_that_the_command_writes(server, seed):
    flags = ["--model", CHAT_MODEL, "--seed", seed, "-n", 24, "--system", "Be brief.", "--json"]
    turn = json.loads(retain("chat", *flags, input=b"It is a truth\n").stdout)
    parts = [{"type": "text", "text": text} for text in ("It is", " a truth")]
    messages = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": parts}]
    reply = chat(server, messages=messages, seed=seed, max_tokens=1, max_completion_tokens=24)
    assert reply.choices[0].message.content == turn["content"]
    assert reply.choices[0].finish_reason == turn["finish_reason"]
    assert reply.usage.prompt_tokens == turn["tokens_read"]
    assert reply.usage.total_tokens == turn["tokens_read"] + turn["tokens_written"]


def test_a_completion_is_what_the_command_writes(austen):
    flags = ["--seed", 5, "-n", 24, "--temperature", 1.3, "--top-p", 0.9, "--top-k", 20]
    reply = complete(austen, temperature=1.3, top_p=0.9, extra_body={"top_k": 20}, echo=True)
    printed = retain("generate", OPENING, *flags).stdout.decode()
    assert reply.choices[0].text.startswith(OPENING)
    assert reply.choices[0].text.removeprefix(OPENING) == printed.removeprefix(OPENING).rstrip("\n")
    assert complete(austen, max_tokens=None).usage.completion_tokens == 16
    assert complete(austen, top_p=0).choices == complete(austen, temperature=0).choices


def test_responses_have_the_published_types(server):
    ask = {"max_tokens": 8, "n": 2}
    ChatCompletion.model_validate(server.ask(CHAT, ask | {"messages": HELLO, "logprobs": True})[1])
    Completion.model_validate(server.ask(COMPLETIONS, ask | {"prompt": "It", "logprobs": 2})[1])
    ask |= {"messages": HELLO, "stream": True, "stream_options": {"include_usage": True}}
    *events, done, nothing = server.ask(CHAT, ask)[1].split("\n\n")
    assert (done, nothing) == ("data: [DONE]", "")
    chunks = [ChatCompletionChunk.model_validate_json(e.removeprefix("data: ")) for e in events]
    assert len({chunk.id for chunk in chunks}) == 1
    assert [bool(chunk.usage) for chunk in chunks] == [False] * (len(chunks) - 1) + [True]
    assert chunks[-1].choices == []


def test_a_stream_adds_up_to_the_whole_reply(server):
    options = {"n": 3, "logprobs": True, "top_logprobs": 2, "logit_bias": NO_END}
    whole = chat(server, **options)
    with server.client().chat.completions.stream(
        model="any", messages=HELLO, seed=5, max_tokens=24, **options
    ) as stream:
        streamed = stream.until_done().current_completion_snapshot
    assert len({choice.message.content for choice in whole.choices}) == 3
    assert whole.usage.completion_tokens == 3 * 24
    for one, other in zip(whole.choices, streamed.choices, strict=True):
        assert (other.message.role, other.finish_reason) == ("assistant", "length")
        assert other.message.content == one.message.content
        assert other.logprobs.content == one.logprobs.content
        assert [len(token.top_logprobs) for token in one.logprobs.content] == [2] * 24
        written = b"".join(bytes(token.bytes) for token in one.logprobs.content)
        assert written.replace(b"<|turn|>", b"").decode(errors="replace") == one.message.content


def test_no_part_of_a_stop_string_is_sent(austen):
    tokens = complete(austen, logprobs=0).choices[0].logprobs.tokens
    before, stop = "".join(tokens[:9]), "".join(tokens[9:12])
    chunks = [c.choices[0] for c in complete(austen, stop=stop, logprobs=0, stream=True)]
    assert "".join(chunk.text for chunk in chunks) == before
    assert [token for chunk in chunks for token in chunk.logprobs.tokens] == tokens[:9]
    assert [chunk.finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + ["stop"]


@pytest.mark.parametrize("penalty", ["presence_penalty", "frequency_penalty"])
def test_a_penalty_makes_tokens_repeat_less(austen, penalty):
    def distinct(value):
        reply = complete(austen, temperature=0, max_tokens=80, logprobs=0, **{penalty: value})
        return len(set(reply.choices[0].logprobs.tokens))

    assert distinct(-2) < distinct(0) < distinct(2)


def test_echo_is_the_prompt_as_it_was_written(austen):
    for prompt in ["It is", "<|begin|>It is", "It<|begin|> is"]:
        assert complete(austen, prompt=prompt, echo=True, max_tokens=0).choices[0].text == prompt


def test_a_past_reply_may_come_back_with_a_client_s_own_fields(server):
    past = {"role": "assistant", "content": "Yes."}
    more = {"id": "a", "reasoning_content": "Hm.", "provider_specific_fields": {"refusal": None}}
    plain = content(server, messages=[*HELLO, past, *HELLO])
    assert content(server, messages=[*HELLO, past | more, *HELLO]) == plain


def test_prompts_that_could_never_be_queued_are_not_told_to_try_again():
    refused = pytest.raises(openai.BadRequestError, match="more prompts")
    with Server("--parallel", "1", "--queue", "1") as small, refused:
        complete(small, prompt=["a"] * 8, max_tokens=100_000, logit_bias=NO_END)


def test_prompts_of_each_kind_with_echo(server):
    texts = ["It is a truth", "a single man, é"]
    printed = [retain("tokenize", "--model", CHAT_MODEL, input=t.encode()).stdout for t in texts]
    ids = [[int(word) for word in line.split()] for line in printed]
    options = {"echo": True, "logprobs": 1, "max_tokens": 0}
    alone = [complete(server, prompt=text, **options).choices[0] for text in texts]
    assert [choice.text for choice in alone] == texts
    assert complete(server, prompt=ids[0], **options).choices[0] == alone[0]
    for prompts in (texts, ids):
        together = complete(server, prompt=prompts, n=2, **options)
        assert [choice.index for choice in together.choices] == [0, 1, 2, 3]
        assert [c.logprobs for c in together.choices] == [alone[i // 2].logprobs for i in range(4)]
        assert together.usage.prompt_tokens == sum(map(len, ids))
    scores = alone[0].logprobs
    assert (scores.token_logprobs[0], scores.top_logprobs[0]) == (None, None)
    assert [len("".join(scores.tokens[:n])) for n in range(len(ids[0]))] == scores.text_offset
    assert alone[1].logprobs.tokens[-2:] == [r"bytes:\xc3", r"bytes:\xa9"]


def test_an_end_token_is_scored_but_not_said(server):
    ends = {"logit_bias": {"1": 100}}
    said = chat(server, logprobs=True, **ends).choices[0]
    assert (said.message.content, said.logprobs.content, said.finish_reason) == ("", [], "stop")
    assert complete(server, logprobs=1, **ends).choices[0].logprobs.tokens == ["<|end|>"]


def test_a_crowd_changes_no_bit(server):
    def reply(seed):
        return chat(server, seed=seed, logprobs=True, max_tokens=40).choices

    alone = [reply(seed) for seed in range(8)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(reply, range(8))) == alone


def test_a_long_conversation_goes_on_and_is_read_once(server):
    messages, earlier = [{"role": "system", "content": "Be brief."}], 0
    for turn in range(12):
        messages.append({"role": "user", "content": f"Question {turn}?"})
        reply = chat(server, messages=messages, logit_bias=NO_END, max_tokens=8)
        # The cue for the last reply may be read again.
        assert earlier - 8 <= reply.usage.prompt_tokens_details.cached_tokens
        messages.append(reply.choices[0].message.model_dump())
        earlier = reply.usage.prompt_tokens
    # The model was trained on 256 tokens, and has not read the last that it wrote.
    assert reply.usage.tokens_out_of_sight == reply.usage.total_tokens - 1 - 256 > 0
    assert reply.usage.state_bytes > 0


def test_what_changes_nothing_passes(server):
    harmless = {
        "tools": [],
        "tool_choice": "none",
        "response_format": {"type": "text"},
        "modalities": ["text"],
        "logit_bias": {},
        "stop": None,
        "n": 1.0,
        "user": "somebody",
        "metadata": {"a": "b"},
        "store": True,
        "top_k": None,
        "something_new": None,
    }
    assert content(server, extra_body=harmless) == content(server)


@pytest.mark.parametrize(
    ("path", "body", "parameter"),
    [
        (CHAT, {"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools"),
        (CHAT, {"tool_choice": "required"}, "tool_choice"),
        (CHAT, {"response_format": {"type": "json_object"}}, "response_format"),
        (CHAT, {"web_search_options": {}}, "web_search_options"),
        (CHAT, {"temprature": 0}, "temprature"),
        (CHAT, {"temperature": 2.5}, "temperature"),
        (CHAT, {"temperature": float("nan")}, "temperature"),
        (CHAT, {"stream": "true"}, "stream"),
        (CHAT, {"max_tokens": -1}, "max_tokens"),
        (CHAT, {"n": 65}, "n"),
        (CHAT, {"seed": 1.5}, "seed"),
        (CHAT, {"stop": [1]}, "stop[0]"),
        (CHAT, {"top_logprobs": 3}, "top_logprobs"),
        (CHAT, {"logit_bias": {"99999": 1}}, "logit_bias"),
        (CHAT, {"messages": None}, "messages"),
        (CHAT, {"messages": []}, "messages"),
        (CHAT, {"messages": ["Hello"]}, "messages[0]"),
        (CHAT, {"messages": [{"role": "tool", "content": ""}]}, "messages[0].role"),
        (CHAT, {"messages": [{"role": "user"}]}, "messages[0].content"),
        (CHAT, {"messages": [{"role": "assistant", "tool_calls": [{}]}]}, "messages[0].tool_calls"),
        (
            CHAT,
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            "messages[0].content[0].type",
        ),
        (COMPLETIONS, {"suffix": "end"}, "suffix"),
        (COMPLETIONS, {"best_of": 2}, "best_of"),
        (COMPLETIONS, {"prompt": [[1], [2, 99999]]}, "prompt[1][1]"),
        (COMPLETIONS, {"prompt": ["a"] * 9, "n": 8}, "n"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(server, path, body, parameter):
    usual = {"messages": HELLO} if path == CHAT else {"prompt": "It"}
    status, answer = server.ask(path, usual | body)
    assert (status, answer["error"]["type"]) == (400, "invalid_request_error")
    assert answer["error"]["param"] == parameter
    assert f"'{parameter}'" in answer["error"]["message"]


@pytest.mark.parametrize(
    "body", [b"", b"[]", b'{"messages": [', b"[" * 9999, b'{"\xff": 1}', b'{"a": "\\ud800"}']
)
def test_what_is_not_a_json_object_is_refused(server, body):
    status, answer = server.ask(CHAT, body)
    assert (status, answer["error"]["message"][:8]) == (400, "the body")
