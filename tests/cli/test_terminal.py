from scorer.cli.terminal import aligned


def test_wide_characters_line_up_and_control_characters_are_shown():
    rows = [["label", "rows"], ["好评", 3], ["a\x1b", None]]
    assert aligned(rows).splitlines() == ["label  rows", "好评   3", "a\\x1b  -"]
