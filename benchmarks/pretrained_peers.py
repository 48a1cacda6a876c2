"""Ways to score with a Hugging Face classifier: pretrained_peers.py WAY MODEL IN OUT

Each writes `prediction` and `confidence` to Parquet, and prints the seconds that it took once its
model was loaded. `plain_export` takes MODEL OUT. The OpenVINO ways run only under `unshare -n`.
"""

import importlib.util
import os
import socket
import sys
import time
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
BATCH = 32
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"

Predict = Callable[[list[str]], list[dict]]
RunBatches = Callable[[Iterable[dict]], list[np.ndarray]]


def timed(predict: Predict, source: str, output: str, sort: bool) -> None:
    predict(["a warm-up"])
    started = time.perf_counter()
    texts = pq.read_table(source)["text"].to_pylist()
    order = np.argsort([len(text) for text in texts]) if sort else np.arange(len(texts))
    found = pa.Table.from_pylist(predict([texts[row] for row in order])).take(order.argsort())
    pq.write_table(found.rename_columns(["prediction", "confidence"]), output)
    print(time.perf_counter() - started)


def pipeline(model: str, source: str, output: str, sort: bool = False) -> None:
    import transformers

    classify = transformers.pipeline("text-classification", model, device="cpu")
    timed(lambda texts: classify(texts, batch_size=BATCH, truncation=True), source, output, sort)


def sorted_pipeline(model: str, source: str, output: str) -> None:
    pipeline(model, source, output, sort=True)


def plain_export(model: str, output: str) -> None:
    import torch
    import transformers

    transformers.AutoTokenizer.from_pretrained(model)
    network = transformers.AutoModelForSequenceClassification.from_pretrained(model).eval()
    names = ["input_ids", "attention_mask"]
    torch.onnx.export(
        network,
        f=output,
        kwargs={name: torch.ones((2, 8), dtype=torch.int64) for name in names},
        dynamic_shapes={name: {0: "rows", 1: "length"} for name in names},
    )


def sorted_batches(run: RunBatches, source: str, output: str) -> None:
    """Time a plain export of DistilBERT on rows sorted by their number of tokens."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(SST2)
    labels = transformers.AutoConfig.from_pretrained(SST2).id2label

    def padded(rows: list[list[int]]) -> dict:
        return dict(tokenizer.pad({"input_ids": rows}, return_tensors="np"))

    def predict(texts: list[str]) -> list[dict]:
        ids = tokenizer(texts, truncation=True)["input_ids"]
        order = np.argsort([len(row) for row in ids])
        groups = (order[start : start + BATCH] for start in range(0, len(ids), BATCH))
        batches = (padded([ids[row] for row in rows]) for rows in groups)
        logits = np.concatenate(run(batches))[order.argsort()]
        shares = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
        return [{"label": labels[row.argmax()], "score": row.max()} for row in shares]

    timed(predict, source, output, sort=False)


def plain_onnx(model: str, source: str, output: str) -> None:
    """ONNX Runtime with its default session options."""
    import onnxruntime

    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])

    def run(batches: Iterable[dict]) -> list[np.ndarray]:
        return [session.run(None, batch)[0] for batch in batches]

    sorted_batches(run, source, output)


def openvino_fp32(model: str, source: str, output: str, precision: str = "f32") -> None:
    """OpenVINO with its throughput hint, and as many requests under way as it asks for."""
    _refuse_unless_isolated()
    os.environ["HF_HUB_OFFLINE"] = "1"  # `plain_export` has put the tokenizer in the cache.
    import openvino

    settings = {"PERFORMANCE_HINT": "THROUGHPUT", "INFERENCE_PRECISION_HINT": precision}
    queue = openvino.AsyncInferQueue(openvino.Core().compile_model(model, "CPU", settings))

    def run(batches: Iterable[dict]) -> list[np.ndarray]:
        logits = {}

        def keep(request: openvino.InferRequest, number: int) -> None:
            logits[number] = request.get_output_tensor(0).data.copy()

        queue.set_callback(keep)
        for number, batch in enumerate(batches):
            queue.start_async(batch, number)
        queue.wait_all()
        return [logits[number] for number in sorted(logits)]

    sorted_batches(run, source, output)


def openvino_bf16(model: str, source: str, output: str) -> None:
    openvino_fp32(model, source, output, precision="bf16")


def _refuse_unless_isolated() -> None:
    """OpenVINO reports its use to Intel, so it gets neither that package nor a network."""
    if importlib.util.find_spec("openvino_telemetry"):
        sys.exit("OpenVINO would send telemetry; run `pip uninstall openvino-telemetry`.")
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("OpenVINO could reach the network; run it under `unshare -n`.")


def tuned(model: str, source: str, output: str, batch: str, device: str, precision: str) -> None:
    """Fused attention, rows sorted by their number of tokens, and one wait for the device."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    half = torch.float16 if device == "cuda" else torch.bfloat16  # fp16 crawls on a CPU
    kind = half if precision == "fp16" else torch.float32
    network = transformers.AutoModelForSequenceClassification.from_pretrained(model, dtype=kind).to(
        device
    )

    @torch.inference_mode()
    def predict(texts: list[str]) -> list[dict]:
        ids = tokenizer(
            texts, truncation=True, return_attention_mask=False, return_token_type_ids=False
        )["input_ids"]
        order, logits = np.argsort([len(row) for row in ids]), []
        for start in range(0, len(ids), int(batch)):
            rows = [ids[row] for row in order[start : start + int(batch)]]
            padded = np.full((len(rows), len(rows[-1])), tokenizer.pad_token_id)
            for at, row in enumerate(rows):
                padded[at, : len(row)] = row
            inputs = torch.from_numpy(padded).to(device, non_blocking=True)
            logits.append(network(inputs, inputs != tokenizer.pad_token_id).logits)
        best, classes = torch.cat(logits).float().softmax(1).cpu()[order.argsort()].max(1)
        pairs = zip(classes.tolist(), best.tolist(), strict=True)
        return [{"label": network.config.id2label[k], "score": p} for k, p in pairs]

    timed(predict, source, output, sort=False)


def score(model: str, source: str, output: str) -> None:
    import scorer

    summary = scorer.run(source, output, model=scorer.load(model, "cpu"))
    print(summary.seconds)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
