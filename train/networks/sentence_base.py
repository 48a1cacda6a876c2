"""Read the files that `sentence-transformers` keeps beside a model, and use it as they describe.

Its `modules.json` lists a transformer, a pooling, and perhaps dense layers and a normalization.
"""

import re
from dataclasses import replace
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from scorer.text.tokenizer import Tokenizer
from scorer.train.data.dataset import Dataset
from scorer.train.data.preparation import Base
from scorer.train.networks.bert import ACTIVATIONS
from scorer.train.networks.pretrained import USUAL_POSITIONS, Pretrained
from scorer.train.networks.sentences import Embedder, SentenceEncoder
from scorer.train.recipes.recipe import Recipe

# Embeddings are scaled to length 1, so `sum / sqrt(tokens)` gives the same result as the mean.
POOLINGS = {
    "cls": "cls",
    "cls_token": "cls",
    "max": "max",
    "max_tokens": "max",
    "mean": "mean",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean",
}
KNOWN_MODULES = re.compile(r"(Transformer )?Pooling( Dense)*( Normalize)?")
# Early releases named the transformer's file of settings after its family.
FAMILY_NAMES = ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta")
# These settings pass arguments on to `transformers`, which could change any part of the model.
PASSED_ON = (
    "config_args",
    "config_kwargs",
    "model_args",
    "model_kwargs",
    "processing_kwargs",
    "processor_kwargs",
    "tokenizer_args",
    "tokenizer_name_or_path",
)
PROMPT_NAMES = ("classification", "Classification")
# The E5 models are trained with this prefix, but their files do not say so.
E5_PREFIX = "query: "
E5_NAME = re.compile(r"(^|[/_-])e5-(small|base|large)", re.IGNORECASE)


class SentenceFiles:
    """A model's `sentence-transformers` settings. Without a `modules.json`, all are empty."""

    def __init__(self, source: Pretrained) -> None:
        self.source = source
        self.modules: list[tuple[str, str]] = []  # The class and the folder of each.
        self.model: dict[str, Any] = {}
        self.transformer: dict[str, Any] = {}
        listed = source.read_json("modules.json")
        if not listed:
            return
        with source.explained():
            self.modules = [(_class_name(module["type"]), module["path"]) for module in listed]
        self.model = source.read_json("config_sentence_transformers.json")
        files = (source.read_json(f"sentence_{name}_config.json") for name in FAMILY_NAMES)
        self.transformer = next(filter(None, files), {})
        for name in PASSED_ON:
            if set(self.transformer.get(name) or ()) - {"trust_remote_code"}:
                raise source.refusal(
                    f"its sentence-transformers settings have {name}, which score cannot follow"
                )

    def prompt(self, *preferred: str) -> str:
        """Return the first of the named prompts that the model has, or else its default one."""
        prompts = self.model.get("prompts") or {}
        names = (*preferred, self.model.get("default_prompt_name"))
        return next((str(prompts[name]) for name in names if prompts.get(name)), "")

    def load_tokenizer(
        self, columns: int, max_length: int | None, prefix: str
    ) -> tuple[Any, Tokenizer]:
        return self.source.load_tokenizer(
            columns,
            max_length,
            own_length=self.transformer.get("max_seq_length"),
            lower_case=bool(self.transformer.get("do_lower_case")),
            prefix=prefix,
        )

    def folders_of(self, kind: str) -> list[str]:
        return [folder for name, folder in self.modules if name == kind]


def load_sentence_base(data: Dataset, recipe: Recipe) -> tuple[Base, Recipe]:
    return load_sentence_encoder(len(data.columns), recipe)


def load_sentence_encoder(columns: int, recipe: Recipe) -> tuple[Base, Recipe]:
    """Return the frozen encoder, and the recipe with its "auto" settings filled in."""
    source = Pretrained(recipe.base)
    source.check_size(classes=2)
    files = SentenceFiles(source)
    folders = files.folders_of("Pooling")
    pooling_settings = source.read_json(f"{folders[0]}/config.json") if folders else {}
    pooling, is_own_pooling = _choose_pooling(files, pooling_settings, recipe.encoder_pooling)

    prefix = _choose_prefix(files, recipe.prefix)
    length = recipe.max_length if isinstance(recipe.max_length, int) else max(recipe.max_length)
    if not files.modules:
        length = min(length, USUAL_POSITIONS)
    original, tokenizer = files.load_tokenizer(columns, length, prefix)

    architecture = dict(source.architecture)
    weights = {f"transformer.{name}": values for name, values in source.load_encoder().items()}
    if prefix and not pooling_settings.get("include_prompt", True):
        architecture["unpooled_tokens"] = _prompt_length(original, prefix)
    if is_own_pooling:
        for number, folder in enumerate(files.folders_of("Dense")):
            layer, weight, bias = _load_dense(source, folder)
            architecture.setdefault("dense", []).append(layer)
            weights |= {f"dense.{2 * number}.weight": weight, f"dense.{2 * number}.bias": bias}
        if files.model.get("truncate_dim"):
            architecture["kept_width"] = files.model["truncate_dim"]
    with source.explained():
        encoder = SentenceEncoder(architecture, pooling)
        encoder.load_state_dict(encoder.state_dict() | weights)

    base = Base(Tokenizer([], embedded=tokenizer.streams[0]), architecture, {}, Embedder(encoder))
    return base, replace(recipe, base=source.public_name, encoder_pooling=pooling, prefix=prefix)


def _choose_pooling(
    files: SentenceFiles, settings: dict[str, Any], wanted: str
) -> tuple[Any, bool]:
    """Return the pooling, and whether it is the base's own. Its dense layers suit no other."""
    flags = [name for name, on in settings.items() if on and name.startswith("pooling_mode_")]
    modes = settings.get("pooling_mode") or [flag.removeprefix("pooling_mode_") for flag in flags]
    mode = modes if isinstance(modes, str) else "+".join(modes) or "mean"
    kinds = [kind for kind, _ in files.modules if kind != "Dropout"]
    if mode not in POOLINGS:
        problem = f"score does not have its pooling, {mode!r}"
    elif kinds and not KNOWN_MODULES.fullmatch(" ".join(kinds)):
        problem = f"score cannot follow its modules ({', '.join(kinds)})"
    elif wanted in ("auto", POOLINGS[mode]):
        return POOLINGS[mode], True
    if wanted == "auto":
        remedy = "pool its transformer's states with --set encoder_pooling=mean, cls or max"
        raise files.source.refusal(problem, remedy)
    return wanted, False


def _choose_prefix(files: SentenceFiles, wanted: str) -> str:
    if wanted != "auto":  # A space keeps the prefix apart from the text's first word.
        return f"{wanted} " if wanted and not wanted[-1].isspace() else wanted
    is_e5 = E5_NAME.search(files.source.public_name)
    return files.prompt(*PROMPT_NAMES) or (E5_PREFIX if is_e5 else "")


def _prompt_length(tokenizer: Any, prompt: str) -> int:
    """Count a prompt's tokens as `sentence-transformers` does: with [CLS], and without [SEP]."""
    ids = tokenizer(prompt)["input_ids"]
    return len(ids) - (ids[-1] in tokenizer.all_special_ids)


def _load_dense(source: Pretrained, folder: str) -> tuple[dict[str, Any], Tensor, Tensor]:
    """Return a dense layer's description for the manifest, its weight and its bias."""
    settings = source.read_json(f"{folder}/config.json")
    activation = _class_name(settings.get("activation_function", "Tanh")).lower()
    if activation not in ACTIVATIONS or settings.get("use_residual"):
        raise source.refusal(f"score does not have the kind of dense layer that is in {folder}")
    safe = source.find_file(f"{folder}/model.safetensors")
    path = safe or source.find_file(f"{folder}/pytorch_model.bin")
    if not path:
        raise source.refusal(f"it lacks the weights of its dense layer {folder}")
    with source.explained():
        stored = load_file(path) if safe else torch.load(path, "cpu", weights_only=True)
        weight = stored["linear.weight"]
    bias = stored.get("linear.bias", torch.zeros(len(weight)))
    return {"width": len(weight), "activation": activation}, weight, bias


def _class_name(path: str) -> str:
    return path.rpartition(".")[2]
