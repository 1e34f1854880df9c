import pyarrow
import pytest
import ray

import retain
import retain.ray
from retain.ray._resources import resources
from retain.ray._scoring import Scoring

MODEL = retain.BUNDLED_MODEL


def test_two_nodes_score_a_corpus_as_one_scorer_does(cluster):
    texts = [f"It is a truth, é, {'universally ' * n}acknowledged." for n in range(70)]
    rows = [{"id": n, "body": text} for n, text in enumerate([*texts, "", None])]
    ray.data.DataContext.get_current().wait_for_min_actors_s = 120
    corpus = ray.data.from_items(rows, override_num_blocks=4)
    scored = retain.ray.score(corpus, MODEL, column="body", length=64, workers=2)
    *found, empty, null = sorted(scored.take_all(), key=lambda row: row["id"])
    model = retain.Model(MODEL)
    scores = [retain.Scorer(model, length=64).add(text)._asdict() for text in texts]
    assert found == [row | score for row, score in zip(rows, scores, strict=False)]
    assert (empty["bytes"], empty["nats"]) == (0, 0)
    assert null == rows[-1] | dict.fromkeys(retain.Score._fields)


def test_no_column_is_overwritten_or_guessed():
    rows = pyarrow.table({"text": ["It is"], "bytes": [b"It is"]})
    with pytest.raises(retain.Error, match="already a column 'bytes'"):
        Scoring(MODEL, "text", "", None, 1)(rows)
    assert Scoring(MODEL, "text", "our_", None, 1)(rows)["our_bytes"].to_pylist() == [5]
    with pytest.raises(retain.Error, match="no column 'body'"):
        Scoring(MODEL, "body", "our_", None, 1)(rows)
    with pytest.raises(TypeError, match="bytes must be a str"):
        Scoring(MODEL, "bytes", "our_", None, 1)(rows)


def test_cuda_asks_ray_for_a_gpu_and_never_falls_back():
    assert resources(2, "cpu") == {"num_cpus": 2}
    assert resources(2, "cuda") == {"num_cpus": 2, "num_gpus": 1}
    with pytest.raises(retain.Error, match="backend must be one of cpu, cuda"):
        retain.ray.application(MODEL, "states", backend="gpu")
    try:
        assert Scoring(MODEL, "text", "", None, 1, "cuda")._model.backend == "cuda"
    except retain.Error as missing:
        assert str(missing).startswith("cuda: ")
