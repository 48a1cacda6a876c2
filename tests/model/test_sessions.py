import json
from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

import scorer
from scorer.model import sessions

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


def test_cuda_shares_the_work_among_every_gpu(monkeypatch, data, sentiment):
    calls = Counter()

    class Pretend(sessions.Session):
        def __init__(self, content, device):
            super().__init__(content, "cpu")
            self.device = device

        def run(self, feed):
            calls[self.device] += 1
            return super().run(feed)

    monkeypatch.setattr(sessions, "Session", Pretend)
    monkeypatch.setattr(sessions, "count_gpus", lambda: 3)
    model, texts = scorer.load(device="cuda", threads=2), data.invent(9)["text"]
    assert [model.score(texts) for _ in range(3)] == [sentiment.score(texts)] * 3
    assert calls == {"cuda:0": 2, "cuda:1": 2, "cuda:2": 2}  # a warm-up and a batch each
    assert scorer.load(device="cuda:1").device == "cuda:1"


@pytest.mark.parametrize(("options", "device"), [("", "cuda"), (RECURRENT, "auto")])
def test_a_run_completes_on_the_cuda_provider(
    trained, data, program, cuda_placement, options, device
):
    pq.write_table(data.invent(5000), "in.parquet")
    arguments = ["run", "in.parquet", "-m", trained(options), "--device", device, "--json"]
    summary = json.loads(program(*arguments, before=[*cuda_placement, "--exec"]).stdout)
    assert (summary["device"], summary["rows"]) == ("cuda:0", 5000)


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
