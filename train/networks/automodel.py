"""An encoder that `bert.py` does not cover, as `transformers` itself implements it.

It is built from a stored configuration, so a checkpoint needs nothing from its base.
"""

from collections.abc import Mapping
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import eager_mask

from scorer.train.networks.blocks import extent_of
from scorer.train.networks.transformer import PretrainedNetwork, fused_attention

FUSED_ATTENTION = "score"
# These settings could make `transformers` fetch and run code, or tell where a model was kept.
UNSAFE_ENDINGS = (
    "auto_map",
    "custom_pipelines",
    "implementation",
    "name_or_path",
    "quantization_config",
)
# These describe the base's own head or how it was saved, and not the network.
UNUSED_SETTINGS = (
    "architectures",
    "dtype",
    "id2label",
    "label2id",
    "num_labels",
    "output_attentions",
    "output_hidden_states",
    "problem_type",
    "return_dict",
    "torch_dtype",
    "transformers_version",
)


class AutoTransformer(PretrainedNetwork):
    def __init__(self, settings: Mapping[str, Any], classes: int, dropout: float = 0.0) -> None:
        super().__init__()
        config = transformers.AutoConfig.for_model(**network_settings(settings), num_labels=classes)
        for name, value in config.to_dict().items():
            # Some families are pretrained without dropout, and are best fine-tuned without it.
            if "dropout" in name and isinstance(value, float) and value > 0:
                config.update({name: dropout})
        family = transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING[type(config)]
        self.model: Any = transformers.AutoModelForSequenceClassification.from_config(
            config,
            attn_implementation=FUSED_ATTENTION if family.is_backend_compatible() else "eager",
            dtype=torch.float32,
            trust_remote_code=False,
        )

    @property
    def positions(self) -> int | None:
        """The most tokens that the model takes, if it has a limit.

        Some families number their positions from after the padding id, which leaves fewer.
        """
        for name, table in self.model.named_modules():
            if name.endswith("position_embeddings") and getattr(table, "padding_idx", None):
                return int(table.num_embeddings - table.padding_idx - 1)
        return getattr(self.model.config, "max_position_embeddings", None)

    def forward(self, ids: Tensor, lengths: Tensor, types: Tensor | None = None) -> Tensor:
        with self.mixed_precision():
            logits: Tensor = self.model(**_arguments(ids, lengths, types)).logits
        return logits.float()

    def token_states(self, ids: Tensor, lengths: Tensor, types: Tensor | None = None) -> Tensor:
        with self.mixed_precision():
            states: Tensor = self.model.base_model(**_arguments(ids, lengths, types))[0]
        return states.float()


def safe_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in settings.items()
        if not name.startswith("_") and not name.endswith(UNSAFE_ENDINGS)
    }


def network_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    safe = safe_settings(settings)
    return {name: value for name, value in safe.items() if name not in UNUSED_SETTINGS}


def _arguments(ids: Tensor, lengths: Tensor, types: Tensor | None) -> dict[str, Tensor]:
    mask = extent_of(ids, lengths).mask.squeeze(2).long()
    arguments = {"input_ids": ids, "attention_mask": mask}
    if types is not None:
        arguments["token_type_ids"] = types
    return arguments


def _attend(
    module: Any,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None,
    **options: Any,
) -> tuple[Tensor, None]:
    """Export attention as one operator, which holds one matrix of scores and not three."""
    if not torch.compiler.is_exporting():
        options["is_causal"] = False
        return sdpa_attention_forward(module, queries, keys, values, mask, **options)[0], None
    heads, width = queries.shape[1], queries.shape[3]
    # In grouped-query attention, several heads share their keys and values.
    if keys.shape[1] < heads:
        keys = keys.repeat_interleave(heads // keys.shape[1], dim=1)
        values = values.repeat_interleave(heads // values.shape[1], dim=1)
    mixed = fused_attention(
        [part.transpose(1, 2).flatten(2) for part in (queries, keys, values)],
        heads,
        getattr(module.config, "max_position_embeddings", 1),
        bias=mask,
        scale=float(options.get("scaling") or width**-0.5),
    )
    return torch.unflatten(mixed, 2, (heads, width)), None


transformers.AttentionInterface.register(FUSED_ATTENTION, _attend)
transformers.AttentionMaskInterface.register(FUSED_ATTENTION, eager_mask)
