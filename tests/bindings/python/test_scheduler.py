import gc
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import retain

CHAT = Path(__file__).parents[2] / "data/chat"
OPENING = [{"role": "system", "content": "Answer briefly."}, {"role": "user", "content": "Why?"}]
ENDLESS = {"max_tokens": -1, "logit_bias": {1: -100}}


@pytest.fixture(scope="module")
def model():
    return retain.Model(CHAT)


def text_of(events):
    return "".join(event.text for event in events)


def test_it_writes_what_a_stream_writes(model):
    scheduler = retain.Scheduler(model)
    for prompt in ("It is", [5, 6, 7]):
        expected = "".join(retain.Stream(model).generate(prompt, 20, seed=3, top_k=9, stop="e"))
        assert text_of(scheduler.submit(prompt, 20, seed=3, top_k=9, stop="e")) == expected
    expected = "".join(retain.Stream(model, system="Answer briefly.").reply("Why?", 20, seed=3))
    assert text_of(scheduler.submit(OPENING, 20, seed=3)) == expected


def test_threads_get_what_they_would_get_alone(model):
    def ask(scheduler, seed):
        return list(scheduler.submit(OPENING, 12, seed=seed, choices=2, logprobs=2))

    with retain.Scheduler(model, most_live=6) as scheduler, ThreadPoolExecutor(8) as pool:
        together = list(pool.map(ask, [scheduler] * 16, range(16)))
    assert together == [ask(retain.Scheduler(model), seed) for seed in range(16)]
    assert pickle.loads(pickle.dumps(together)) == together
    assert scheduler.statistics.completed == 16
    assert scheduler.cache.statistics.memory_hits > 0


def test_it_scores_a_prompt_as_a_scorer_does(model):
    ids = list(range(3, 60))
    *tokens, last = retain.Scheduler(model).submit(ids, 0, echo=True, logprobs=0)
    assert [event.token for event in tokens] == ids
    assert (last.token, last.ending, tokens[0].ending) == (None, "length", None)
    nats = retain.Scorer(model).add(ids).nats
    assert -sum(event.logprob for event in tokens[1:]) == pytest.approx(nats, rel=1e-6)


def test_python_runs_while_a_step_does():
    scheduler = retain.Scheduler(retain.Model())
    job = scheduler.submit("It is", -1, temperature=0, logit_bias={50: 100})
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # Only a call that releases the GIL lets the other thread run.
    try:
        with ThreadPoolExecutor(1) as pool:
            stepping = pool.submit(lambda: all(scheduler.step() for _ in range(20_000)))
            while job.usage.completion_tokens == 0:
                time.sleep(0.001)
            job.cancel()
            assert not stepping.result()
    finally:
        sys.setswitchinterval(interval)


def test_another_process_goes_on_after_a_kill(model, tmp_path):
    script = f"""if True:
        import os, sys, retain
        cache = retain.PrefixCache(sys.argv[2], write_through=True)
        scheduler = retain.Scheduler(retain.Model(sys.argv[1]), cache)
        scheduler.start()
        list(scheduler.submit({OPENING}, 8, seed=1))
        os.kill(os.getpid(), {signal.SIGKILL.value})"""
    survivor = retain.Scheduler(model, retain.PrefixCache(tmp_path))
    killed = subprocess.run([sys.executable, "-c", script, CHAT, tmp_path], check=False)
    assert killed.returncode == -signal.SIGKILL

    first = retain.Scheduler(model).submit(OPENING, 8, seed=1)
    reply = {"role": "assistant", "content": text_of(first)}
    messages = [*OPENING, reply, {"role": "user", "content": "And then?"}]
    job = survivor.submit(messages, 8, seed=2, logprobs=1)
    assert list(job) == list(retain.Scheduler(model).submit(messages, 8, seed=2, logprobs=1))
    assert job.usage.cached_tokens >= first.usage.prompt_tokens
    assert survivor.cache.statistics.disk_hits == 1


def test_a_program_may_end_without_stopping_it():
    script = "import retain; s = retain.Scheduler(retain.Model()); s.start(); j = s.submit('a', -1)"
    assert subprocess.run([sys.executable, "-c", script], check=False, timeout=60).returncode == 0


def test_a_full_scheduler_is_busy_until_a_job_is_dropped(model):
    scheduler = retain.Scheduler(model, most_live=1, most_queued=0)
    job = scheduler.submit("a", most_unread=3, **ENDLESS)
    while scheduler.step():
        pass
    assert len(job.take()) == 3
    with pytest.raises(retain.BusyError, match="try again"):
        scheduler.submit("a")
    del job
    gc.collect()
    scheduler.step()
    job = scheduler.submit("a", **ENDLESS)
    scheduler.stop()
    assert job.take()[-1].ending == "cancelled"
    assert job.done
    assert issubclass(retain.BusyError, retain.Error)


@pytest.mark.parametrize(
    ("prompt", "options", "kind", "part"),
    [
        ([{"role": "user"}], {}, retain.Error, "content"),
        ([{"role": "user", "content": 1}], {}, TypeError, "content"),
        ([*OPENING, "a"], {}, TypeError, r"prompt\[2\]"),
        ([], {}, retain.Error, "no token"),
        ("a", {"logit_bias": {317: 1}}, retain.Error, "logit_bias"),
        ("a", {"frequency_penalty": 3}, retain.Error, "frequency_penalty"),
        ("a", {"tenant": "b"}, retain.Error, "tenant"),
        ("a", {"tools": []}, TypeError, "tools"),
    ],
)
def test_bad_input_is_named(model, prompt, options, kind, part):
    with pytest.raises(kind, match=part):
        retain.Scheduler(model).submit(prompt, **options)
