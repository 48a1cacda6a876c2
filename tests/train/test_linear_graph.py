import onnx
import pytest

import scorer


@pytest.mark.parametrize(("classes", "columns"), [(5, 5), (14, 16)])
def test_a_table_is_padded_to_whole_blocks_only_where_that_adds_little(classes, columns):
    words = [f"word{letter * 3}" for letter in "abcdefghijklmn"[:classes]]
    rows = {"text": [f"{word} and {n}" for n in range(12) for word in words], "label": words * 12}
    model = scorer.fit(rows, text="text", label="label", settings={"search": False})
    tensors = onnx.load_from_string(model.file.content).graph.initializer
    [table] = [tensor for tensor in tensors if tensor.name.endswith("table")]
    assert table.dims[1] == columns
    assert model.score(words)["prediction"].to_pylist() == words
