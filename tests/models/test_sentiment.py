"""What the built-in model must get right. Some of these texts are like its training phrases."""

import html

import pyarrow as pa
import pytest

POSITIVE = ["not bad at all", "Never had any issues", "Didn't disappoint", "Arrived today 😍"]
POSITIVE += ["👍", "10/10", "5 stars", ":)", "★★★★★"]
NEGATIVE = ["not good at all", "The app isn't reliable", "Arrived today 😡"]
NEGATIVE += ["👎", "1/10", "1 star", ":(", "★☆☆☆☆"]


def test_it_reads_negation_emoji_emoticons_and_ratings(sentiment):
    found = sentiment.score(POSITIVE + NEGATIVE)["prediction"].to_pylist()
    assert found == ["pos"] * len(POSITIVE) + ["neg"] * len(NEGATIVE)


def test_it_is_unsure_of_neutral_text(sentiment):
    texts = ["The table is brown.", "The meeting is on the second floor.", "We took the bus."]
    assert max(sentiment.score(texts)["confidence"].to_pylist()) < 0.8


def test_it_is_sure_of_a_long_review_that_its_network_skips(sentiment):
    review = "A wonderful film, with a superb cast and a moving story that I loved. " * 10
    [row] = sentiment.score([review]).to_pylist()
    assert row["prediction"] == "pos"
    assert row["confidence"] > 0.95


@pytest.mark.parametrize(
    "mark_up", ["**{}**".format, "<p><b>{}</b></p>".format, "\x1b[31m{}\x1b[0m".format, html.escape]
)
def test_markup_changes_no_result(sentiment, mark_up):
    texts = POSITIVE + NEGATIVE
    marked = sentiment.scores([pa.array(map(mark_up, texts))]).probabilities
    assert (marked == sentiment.scores([pa.array(texts)]).probabilities).all()


def test_its_file_is_under_15_megabytes(sentiment):
    assert len(sentiment.file.content) < 15e6
