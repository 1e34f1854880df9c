"""OpenVINO GenAI's side of racer.hpp, with its defaults, on llama.cpp's file.

Its pipeline takes a whole sequence at each call, and its prefix cache finds what it has read.
"""

import random
import sys
import time
from typing import Any

import numpy as np
import openvino
import openvino_genai

#: SmolLM2's.
VOCABULARY = 49152


def generate(pipeline: Any, tokens: list[int], count: int) -> Any:
    ids = openvino.Tensor(np.array([tokens], np.int64))
    return pipeline.generate(ids, max_new_tokens=count, ignore_eos=True, do_sample=False)


def main() -> None:
    file, threads = sys.argv[1], int(sys.argv[2])
    pipeline = openvino_genai.LLMPipeline(file, "CPU", INFERENCE_NUM_THREADS=threads)
    tokens: list[int] = []
    for order, *arguments in map(str.split, sys.stdin):
        seconds = 0.0
        if order == "reset":
            tokens.clear()
        elif order == "read":
            tokens += random.choices(range(VOCABULARY), k=int(arguments[0]))
            start = time.perf_counter()
            generate(pipeline, tokens, 1)
            seconds = time.perf_counter() - start
        elif order == "steps":  # The first token is the prompt's, and is not timed.
            steps = int(arguments[0])
            metrics = generate(pipeline, tokens or [1], steps + 1).perf_metrics
            seconds = steps * metrics.get_tpot().mean / 1e3
        else:
            sys.exit(f"there is no order {order}")
        print(seconds, flush=True)


if __name__ == "__main__":
    main()
