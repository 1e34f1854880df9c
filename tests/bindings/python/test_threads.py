import multiprocessing
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from definitions import SPEC, draw

import retain

OP = retain.Retention(SPEC)
MODEL = retain.Model()


@pytest.fixture(autouse=True)
def threads_switch_only_when_the_gil_is_released():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    yield
    sys.setswitchinterval(interval)
    retain.set_num_threads(0)


def refusal_during(work, misuse):
    """This thread gets to `misuse` in the middle of `work` only if that releases the GIL."""
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(work)
        while not running.done():
            try:
                misuse()
            except retain.Error as error:
                running.result()
                return str(error)
            time.sleep(0.001)
    return None


def test_a_stream_at_work_releases_the_gil_and_refuses_a_second_thread():
    stream = retain.Stream(MODEL)
    message = refusal_during(lambda: stream.feed(np.arange(10_000) % 1024), stream.reset)
    assert message == "the stream is in use by another thread"
    assert stream.position == 10_000


def test_so_does_a_state():
    state, inputs = retain.State(OP, 2), draw(tokens=6000)
    message = refusal_during(lambda: OP(*inputs, state, form="parallel"), state.reset)
    assert message == "the state is in use by another thread"
    assert state.position == 6000


def test_threads_share_a_model_and_fork_one_stream():
    prompted = retain.Stream(MODEL)
    prompted.feed("It is a truth")

    def write(seed):
        return "".join(prompted.copy().generate("", 40, seed=seed))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(write, range(8))) == [write(seed) for seed in range(8)]


def run_operator(threads):
    retain.set_num_threads(threads)
    assert retain.get_num_threads() == threads
    return OP(*draw(tokens=2000))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_no_bit_depends_on_the_threads_even_in_a_forked_child():
    alone = run_operator(1)
    assert np.array_equal(run_operator(3), alone)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert np.array_equal(pool.apply_async(run_operator, [3]).get(60), alone)
    with pytest.raises(retain.Error, match="threads must be from 0"):
        retain.set_num_threads(5000)
    assert retain.get_num_threads() == 3
