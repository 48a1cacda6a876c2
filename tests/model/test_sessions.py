import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

import scorer
from scorer.model import engine, sessions
from scorer.model.file import open_model

needs_gpu = pytest.mark.skipif(not sessions.count_gpus(), reason="needs a GPU")
needs_no_gpu = pytest.mark.skipif(sessions.count_gpus() > 0, reason="needs a machine with no GPU")
RECURRENT = "model=sequence cell=gru hidden=4 embedding=4 epochs=1"


@needs_no_gpu
def test_asking_for_cuda_fails_without_a_gpu(score):
    assert "--device cpu" in score("predict", "hello", "--device", "cuda", code=1).err
    assert "cuda:N" in score("predict", "hello", "--device", "tpu", code=2).err


@needs_no_gpu
def test_auto_says_when_it_sees_a_gpu_that_it_cannot_use(trained, score, monkeypatch):
    model = trained(RECURRENT)
    monkeypatch.setattr(sessions, "count_gpus", lambda: 1)
    messages = score("predict", "hello", "-m", model).err
    assert "There is a GPU, but CUDA did not start" in messages
    assert "on cpu" in messages
    assert "CUDA did not start" in score("predict", "hi", "--device", "cuda", code=1).err


@pytest.fixture
def pretend_gpus(monkeypatch):
    """Stand CPU sessions in for GPUs, whose results first pass through a function."""

    def install(count, on_result):
        class Pretend(sessions.Session):
            def __init__(self, content, device):
                super().__init__(content, "cpu")
                self.device = device

            def run(self, feed):
                found = super().run(feed)
                return found if self.device == "cpu" else on_result(self.device, found)

        monkeypatch.setattr(sessions, "Session", Pretend)
        monkeypatch.setattr(sessions, "count_gpus", lambda: count)

    return install


def test_cuda_shares_the_work_among_every_gpu(pretend_gpus, data, sentiment):
    calls = Counter()
    pretend_gpus(3, lambda device, found: calls.update([device]) or found)
    model, texts = scorer.load(device="cuda", threads=2), data.invent(9)["text"]
    assert [model.score(texts) for _ in range(3)] == [sentiment.score(texts)] * 3
    assert calls == {"cuda:0": 2, "cuda:1": 2, "cuda:2": 2}  # a warm-up and a batch each
    assert scorer.load(device="cuda:1").device == "cuda:1"


def sentiment_as(**changes):
    file = open_model()
    return replace(file, manifest=replace(file.manifest, prefers_gpu=True, **changes))


@pytest.mark.parametrize(
    ("precision", "error", "is_accepted"),
    [
        ("fp32", 1e-5, True),
        ("fp32", 1e-3, False),
        ("fp32", np.nan, False),
        ("fp16", 1e-2, True),
        ("fp16", 5e-2, False),
        ("fp16", np.inf, False),
    ],
)
def test_a_gpu_must_reproduce_the_probes(pretend_gpus, precision, error, is_accepted):
    pretend_gpus(2, lambda device, found: found + error if device == "cuda:1" else found)
    file = sentiment_as(precision=precision)
    if is_accepted:
        assert scorer.Model(file, "auto").device == "cuda:0, cuda:1"
        return
    with pytest.raises(scorer.ScoreError, match="cuda:1 disagrees"):
        scorer.Model(file, "cuda")
    assert scorer.Model(file, "auto").device == "cpu"


def test_a_result_that_is_not_finite_is_an_error_in_fp32(pretend_gpus):
    errors = iter([0, np.nan])
    pretend_gpus(1, lambda device, found: found + next(errors))
    with pytest.raises(scorer.ScoreError, match="not finite on cuda:0"):
        scorer.load(device="cuda").score(["A wonderful film."])


def test_one_gpu_gets_two_calls_at_a_time(pretend_gpus):
    running, most = [], []

    def slowly(device, found):
        running.append(device)
        most.append(len(running))
        time.sleep(0.01)
        running.pop()
        return found

    pretend_gpus(1, slowly)
    model = scorer.load(device="cuda", threads=8)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(model.score, ["A wonderful film."] * 24))
    assert max(most) == 2


def test_a_row_that_needs_much_memory_runs_while_no_other_does(trained, monkeypatch):
    path = trained("model=sequence cell=none embedding=4 attention=self attention_size=64 epochs=1")
    texts = [f"{'the film was great ' * words}{n}" for n in range(40) for words in (1, 100)]
    expected = scorer.load(path, "cpu", threads=1).score(texts)["confidence"]
    running, overlaps, real = [], [], sessions.Session.run

    def run(session, feed):
        running.append(feed["ids_0"].shape[1])
        overlaps.append(running.copy())
        time.sleep(0.002)
        running.remove(feed["ids_0"].shape[1])
        return real(session, feed)

    model = scorer.load(path, "cpu", threads=4)
    monkeypatch.setattr(sessions.Session, "run", run)
    monkeypatch.setattr(engine, "ATTENTION_BYTES", 0)
    monkeypatch.setattr(engine, "MIN_ATTENTION_BYTES", 2**19)
    with ThreadPoolExecutor(4) as pool:
        found = [table["confidence"][0].as_py() for table in pool.map(model.score, texts)]
    assert [len(lengths) for lengths in overlaps if max(lengths) > 300] == [1] * 40
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    "message",
    [
        "Failed to allocate memory for requested buffer of size 1024",
        "CUDA failure 2: out of memory",
        "CUBLAS_STATUS_ALLOC_FAILED",
        "CUBLAS failure 3: the resource allocation failed",
        "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "std::bad_alloc",
    ],
)
def test_every_spelling_of_out_of_memory_is_recognised(sentiment, monkeypatch, message):
    session = sessions.Session(sentiment.file.content, "cpu")
    monkeypatch.setattr(sessions.ort.InferenceSession, "run", failing(message))
    with pytest.raises(MemoryError):
        session.run({})


def failing(message):
    def fail(*arguments, **options):
        raise RuntimeError(f"/src/cuda_call.cc:129 {'std::conditional_t<THRW> ' * 20}{message}")

    return fail


def test_a_failed_start_shows_its_cause(monkeypatch):
    cause = "CUDA failure 35: CUDA driver version is insufficient for CUDA runtime version"
    monkeypatch.setattr(sessions, "count_gpus", lambda: 1)
    monkeypatch.setattr(sessions.ort, "InferenceSession", failing(f"{cause} ; GPU=-1 ; line=8"))
    with pytest.raises(scorer.ScoreError, match=rf"\({cause}\); update NVIDIA's driver"):
        scorer.load(device="cuda")


def test_a_broken_driver_is_not_taken_for_a_missing_gpu(monkeypatch):
    monkeypatch.setattr(sessions, "_ask_driver", lambda: (0, "error 803: a mismatch"))
    with pytest.raises(scorer.ScoreError, match="error 803"):
        scorer.load(device="cuda")
    assert scorer.Model(sentiment_as(), "auto").device == "cpu"


def test_a_cuda_provider_that_computes_nothing_is_refused(trained, data, program, cuda_placement):
    pq.write_table(data.invent(50), "in.parquet")
    arguments = ["run", "in.parquet", "-m", trained(RECURRENT), "--json", "--device"]
    stubs = [*cuda_placement, "--exec"]
    assert b"cuda:0 disagrees" in program(*arguments, "cuda", before=stubs, code=1).stderr
    done = program(*arguments, "auto", before=stubs)
    assert b"cuda:0 disagrees" in done.stderr
    assert json.loads(done.stdout)["device"] == "cpu"


@needs_gpu
@pytest.mark.parametrize("options", ["", RECURRENT, f"{RECURRENT} attention=both"])
def test_cuda_gives_the_results_of_the_cpu(trained, data, options):
    texts = [*data.invent(5000)["text"].to_pylist(), "zzqq", "great " * 900]
    cpu, cuda = (scorer.load(trained(options), device).score(texts) for device in ("cpu", "cuda"))
    np.testing.assert_allclose(cuda["confidence"], cpu["confidence"], atol=1e-5, rtol=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU and PyTorch's CUDA build")
@pytest.mark.parametrize("options", ["", "model=sequence attention=self epochs=8 batch_size=16"])
def test_training_on_cuda_learns(trained, options):
    model = scorer.load(trained(f"{options} --device=cuda"))
    assert model.manifest.validation["accuracy"] > 0.9
