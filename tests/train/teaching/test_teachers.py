"""Teaching by a tiny sentence encoder that knows which words are alike."""

import random

import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers

from scorer.labelled.frames import as_data
from scorer.text.inputs import Inputs
from scorer.train.options import TrainOptions
from scorer.train.training import train_checkpoint

CHANCE = random.Random(0)
# Each class has so many words that a few labelled rows have few of them.
WORDS = [["".join(CHANCE.choices("abcdefghij", k=7)) for _ in range(150)] for _ in range(2)]


@pytest.fixture
def encoder(tmp_path):
    entries = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS[0], *WORDS[1]]
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    torch.manual_seed(0)
    model = transformers.BertModel(
        transformers.BertConfig(vocab_size=len(entries), num_hidden_layers=1, **sizes)
    )
    embeddings = model.embeddings.word_embeddings.weight.data
    embeddings[-300:-150, 0] += 0.1
    embeddings[-150:, 0] -= 0.1
    model.save_pretrained(tmp_path / "encoder")
    tokenizer = transformers.BertTokenizer(vocab={entry: at for at, entry in enumerate(entries)})
    tokenizer.save_pretrained(tmp_path / "encoder")
    return tmp_path / "encoder"


def invented(rows, seed):
    chance, labels = random.Random(seed), [0, 1] * (rows // 2)
    return {"text": [" ".join(chance.sample(WORDS[k], 2)) for k in labels], "label": labels}


def accuracy(**keywords):
    options = TrainOptions.from_keywords({"text": "text", "label": "label"} | keywords)
    (manifest, classifier), _ = train_checkpoint(as_data(invented(20, seed=1)), options)
    fresh = invented(400, seed=2)
    found = classifier.probabilities(Inputs(manifest.tokenizer, [pa.array(fresh["text"])]))
    return np.mean(found.argmax(1).numpy() == fresh["label"])


def test_an_encoders_student_beats_the_labels_alone(encoder):
    alone = accuracy(settings={"search": False})
    plain = {"text": invented(400, seed=3)["text"]}
    taught = accuracy(settings={"search": False, "base": encoder}, unlabelled=plain)
    assert alone < 0.75
    assert taught > 0.95
