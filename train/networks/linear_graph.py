"""The linear model on padded ids, in the operators that ONNX Runtime runs fastest."""

import torch
from torch import Tensor, nn
from torch.onnx.ops import symbolic

TINY = 1e-6  # This keeps the score of a text with no known id at the bias.
INT8_LIMIT = 127
# Vectorized sums take this many columns at a time, and are slow on a remainder.
COLUMN_BLOCK = 16
MAX_PADDING = 0.25  # A table may grow by this share, to fill its last block of columns.


def quantized(table: Tensor) -> tuple[Tensor, float]:
    """Round a table in place to whole numbers that fit int8. Return it, and the size of a step."""
    step = max(float(table.max()), -float(table.min()), TINY) / INT8_LIMIT
    return table.div_(step).round_(), step


def normalized_scores(
    sums: Tensor, step: float, squares: Tensor, bias: Tensor, is_binary: bool
) -> Tensor:
    norms = (squares.flatten() + TINY).sqrt()
    if len(bias) > 1:
        return torch.addcmul(bias, sums, step / norms[:, None])
    # A single score is worked out as a vector, since ONNX Runtime is slow on one column.
    scores = (sums.flatten() / norms + bias)[:, None]
    return torch.cat([-scores, scores], dim=1) if is_binary else scores


class LinearGraph(nn.Module):
    """The form of `Linear` that is exported.

    Id 0 adds nothing, so the padding needs no mask. `squares` has what each id adds to a text's
    squared norm, and is None with `norm=plain`.
    """

    table: Tensor
    squares: Tensor | None
    bias: Tensor

    def __init__(
        self,
        table: Tensor,
        step: float,
        squares: Tensor | None,
        bias: Tensor,
        has_counts: bool,
        is_binary: bool,
    ) -> None:
        super().__init__()
        self.register_buffer("table", _in_whole_blocks(table).squeeze(1))
        self.register_buffer("squares", None if squares is None else squares.squeeze(1))
        self.register_buffer("bias", bias)
        self.step, self.is_binary = step, is_binary
        self.input_count = 3 if has_counts else 2

    def forward(self, ids: Tensor, lengths: Tensor, counts: Tensor | None = None) -> Tensor:
        values = None if counts is None else counts.float()
        squared_values = None if values is None else values * values
        if self.squares is not None:
            squares = _sum_of_entries(self.squares, ids, squared_values)
        else:
            squares = lengths.float() if squared_values is None else squared_values.sum(1)
        if self.table.dim() == 1:
            sums = _sum_of_entries(self.table, ids, values)
        else:
            sums = _sum_of_rows(self.table, ids, counts)[:, : len(self.bias)]
        return normalized_scores(sums, self.step, squares, self.bias, self.is_binary)


def _in_whole_blocks(table: Tensor) -> Tensor:
    """Add columns of zeros to an int8 table, where that makes its product faster."""
    columns = table.shape[1]
    missing = -columns % COLUMN_BLOCK
    is_worth_it = table.dtype == torch.int8 and missing <= MAX_PADDING * columns
    return nn.functional.pad(table, (0, missing)) if is_worth_it else table


def _sum_of_entries(table: Tensor, ids: Tensor, values: Tensor | None) -> Tensor:
    # GatherElements is six times as fast as Gather on single numbers. Through `torch.gather` the
    # ids would first be widened to 64 bits.
    flat = ids.reshape(-1)
    entries = symbolic("GatherElements", [table, flat], dtype=table.dtype, shape=flat.shape)
    # `reshape(ids.shape)` would export as four operators, and each adds to the time of one row.
    shape = symbolic("Shape", [ids], dtype=torch.int64, shape=[2])
    entries = symbolic("Reshape", [entries, shape], dtype=table.dtype, shape=ids.shape)
    return (entries if values is None else entries * values).sum(1)


def _sum_of_rows(table: Tensor, ids: Tensor, counts: Tensor | None) -> Tensor:
    rows = nn.functional.embedding(ids, table)
    if table.dtype != torch.int8:
        return rows.sum(1) if counts is None else (counts.float()[:, None] @ rows).squeeze(1)
    if counts is None:
        counts = torch.ones_like(ids, dtype=torch.uint8)
    # Written as MatMulInteger, the product of uint8 and int8 would not run on CUDA. On a CPU,
    # `embedding_bags.py` recognizes these operators, and ONNX Runtime fuses them for other clients.
    return (_dequantized(counts[:, None]) @ _dequantized(rows)).squeeze(1)


def _dequantized(values: Tensor) -> Tensor:
    arguments = [values, torch.tensor(1.0), torch.tensor(0, dtype=values.dtype)]
    return symbolic("DequantizeLinear", arguments, dtype=torch.float32, shape=values.shape)
