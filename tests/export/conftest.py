import json

import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
MAX_LENGTH = 40


def _tokenizer(family, texts):
    """A tokenizer of the family's own kind, with a vocabulary learned from a few texts."""
    if family in ("bert", "distilbert", "electra", "albert", "convbert"):
        words = sorted({word for text in texts for word in text.lower().strip(".!").split()})
        letters = [
            mark + letter for mark in ("", "##") for letter in "abcdefghijklmnopqrstuvwxyz.!"
        ]
        entries = dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *words])
        return transformers.BertTokenizer(vocab={entry: at for at, entry in enumerate(entries)})
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    if family in ("roberta", "modernbert", "mpnet"):
        learner = Tokenizer(models.BPE())
        learner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        learner.train_from_iterator(
            texts,
            trainers.BpeTrainer(
                special_tokens=special, initial_alphabet=alphabet, show_progress=False
            ),
        )
        learned = json.loads(learner.to_str())["model"]
        return transformers.RobertaTokenizer(
            vocab=learned["vocab"], merges=[*map(tuple, learned["merges"])]
        )
    pieces = {f"\u2581{word}" for text in texts for word in text.split()} | {
        "\u2581",
        *"".join(texts),
    }
    if family == "deberta-v2":
        special = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]"]
        return transformers.DebertaV2Tokenizer(
            vocab=[(piece, -1.0) for piece in special + sorted(pieces)], unk_id=3
        )
    return transformers.XLMRobertaTokenizer(
        vocab=[(piece, -1.0) for piece in special + sorted(pieces)]
    )


@pytest.fixture(scope="session")
def pretrained(tmp_path_factory, data):
    """Save a tiny transformer with random weights, and return its folder."""

    def save(family="bert", kind="AutoModelForSequenceClassification", spread=0.2, **settings):
        length = settings.pop("length", MAX_LENGTH)
        folder = tmp_path_factory.mktemp(family)
        tokenizer = _tokenizer(family, data.invent(200)["text"].to_pylist())
        inner = "hidden_dim" if family == "distilbert" else "intermediate_size"
        settings = {"id2label": {0: "good", 1: "bad"}, inner: 64, **SIZES} | settings
        config = transformers.AutoConfig.for_model(
            family,
            vocab_size=len(tokenizer),
            max_position_embeddings=length + 2 * (family in ("roberta", "xlm-roberta", "mpnet")),
            initializer_range=spread,
            **settings,
        )
        torch.manual_seed(0)
        model = getattr(transformers, kind).from_config(config)
        for values in model.parameters():  # so that no bias is zero, and no gain is one
            values.data += torch.randn_like(values) * spread / 4
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return folder

    return save
