import datetime
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import deltalake
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from scorer.errors import ScoreError
from scorer.labelled.reading import read_labelled
from scorer.storage.delta import TableLog
from scorer.storage.places import place_of
from scorer.tables.reader import ReadOptions

GOOD = "A great film, I loved it"
RUN = ("run", "in", "-m", "sentiment", "-o", "out")


def append(ids, partition_by=None, **columns):
    table = pa.table({"id": ids, "text": [GOOD] * len(ids), **columns})
    deltalake.write_deltalake(
        "in", table, mode="append", schema_mode="merge", partition_by=partition_by
    )


def scored(*columns):
    frame = pd.read_parquet("out").sort_values("id").astype(object)
    return frame.where(frame.notna(), None)[["id", *columns]].to_numpy().tolist()


def edit_log(change):
    [log] = Path("in/_delta_log").glob("*.json")
    actions = [json.loads(line) for line in log.read_text().splitlines()]
    for action in actions:
        [(kind, content)] = action.items()
        change(kind, content)
    log.write_text("".join(json.dumps(action) + "\n" for action in actions))


def test_only_live_rows_are_read_and_a_rerun_scores_only_new_files(score):
    append([1, 2, 3])
    deltalake.DeltaTable("in").delete("id = 2")
    score(*RUN)
    append([4])
    files = score(*RUN, "--json").json["files"]
    assert (files["scored"], files["skipped"]) == (1, 1)
    assert scored() == [[1], [3], [4]]
    assert sorted(read_labelled("in", ReadOptions(), ["text"], "id").values) == [1, 3, 4]


@pytest.mark.parametrize(("deleted", "left"), [("id = 2", [1, 3]), ("id < 3", [3])])
def test_the_output_of_a_dropped_file_never_stands_under_success(score, deleted, left):
    append([1, 2])
    append([3])
    score(*RUN)
    deltalake.DeltaTable("in").delete(deleted)
    for options in ([], ["--keep-orphans"]):
        assert "--prune" in score(*RUN, *options, code=1).err
        assert not Path("out/_SUCCESS").exists()
    score(*RUN, "--prune")
    assert Path("out/_SUCCESS").exists()
    assert scored() == [[number] for number in left]


def test_an_older_file_gets_the_columns_that_were_added_later(score):
    append([1])
    append([2], stars=[5])
    score(*RUN)
    assert len({pq.read_schema(path).remove_metadata() for path in Path("out").glob("p*")}) == 1
    assert scored("stars") == [[1, None], [2, 5]]


def test_partition_values_keep_their_types(score):
    day = datetime.date(2024, 2, 29)
    append([1, 2], ["team", "day"], team=["a/b 100%", "c"], day=[day, day])
    score(*RUN)
    assert scored("team", "day") == [[1, "a/b 100%", str(day)], [2, "c", str(day)]]
    score("run", "in/team=c", "-m", "sentiment", "-o", "lines", "--format=jsonl")
    [lines] = Path("lines").rglob("*.jsonl")
    row = json.loads(lines.read_text())
    assert (row["id"], row["team"], row["day"]) == (2, "c", str(day))


@pytest.mark.parametrize("folder", ["xY", "year=1999"])
def test_partition_values_come_from_the_log_and_not_the_path(score, folder):
    append([1], ["year"], year=[2024])
    Path("in/year=2024").rename(f"in/{folder}")

    def move(kind, content):
        if kind == "add":
            content["path"] = content["path"].replace("year=2024", folder)

    edit_log(move)
    score(*RUN)
    assert scored("year") == [[1, 2024]]


def test_a_missing_live_file_is_refused(score):
    append([1])
    append([2])
    next(Path("in").glob("*.parquet")).unlink()
    assert "which its log lists" in score(*RUN, code=1).err


@pytest.mark.parametrize(
    ("feature", "message"),
    [
        ("deletionVectors", "deletion vectors"),
        ("columnMapping", "column mapping"),
        ("typeWidening", "typeWidening"),
        ("somethingNew", "somethingNew"),
    ],
)
def test_features_that_change_the_rows_are_refused(score, feature, message):
    def enable(kind, content):
        if kind == "protocol":
            content |= {"minReaderVersion": 3, "minWriterVersion": 7}
            content |= {"readerFeatures": [feature], "writerFeatures": [feature]}
        if kind == "metaData" and feature == "columnMapping":
            content["configuration"] = {"delta.columnMapping.mode": "name"}
            schema = json.loads(content["schemaString"])
            for number, field in enumerate(schema["fields"], 1):
                field["metadata"]["delta.columnMapping.id"] = number
                field["metadata"]["delta.columnMapping.physicalName"] = f"col-{number}"
            content["schemaString"] = json.dumps(schema)
        if kind == "add" and feature == "deletionVectors":
            content["deletionVector"] = {
                "storageType": "u",
                "pathOrInlineDv": "ab^-aqEH.-t@S}K{vb[*k^",
                "offset": 1,
                "sizeInBytes": 34,
                "cardinality": 1,
            }

    append([1, 2])
    edit_log(enable)
    assert message in score(*RUN, code=1).err
    assert not Path("out").exists()


@pytest.mark.parametrize("is_vacuumed", [False, True])
def test_the_outputs_of_an_emptied_table_are_stale_until_they_are_pruned(score, is_vacuumed):
    append([1, 2])
    score(*RUN)
    table = deltalake.DeltaTable("in")
    table.delete()
    if is_vacuumed:
        table.vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert "--prune" in score(*RUN, code=1).err
    assert not Path("out/_SUCCESS").exists()
    score(*RUN, "--prune", "--bad-rows", "bad.txt")
    assert [path.name for path in Path("out").iterdir()] == ["_SUCCESS"]
    assert "no current rows" in score("eval", "in", "--label", "id", code=1).err


def outputs(column):
    """Read the outputs as one table, which they are only if their schemas agree."""
    tables = [pq.ParquetFile(path).read() for path in Path("out").rglob("*.parquet")]
    return pa.concat_tables(tables).sort_by("id")[column].to_pylist()


def in_list(value):
    return pa.array([[value, None]])


def in_map(value):
    return pa.array([[("key", value)]], pa.map_(pa.string(), pa.scalar(value).type))


def in_struct(value):
    return pa.array([{"inner": value}])


def declare(column):
    """Make the log declare `review` with the type of `column`, and leave the file as it is."""
    table = pa.table({"id": [1], "text": [GOOD], "review": column})
    schema = deltalake.Schema.from_arrow(table.schema).to_json()
    edit_log(lambda kind, content: kind == "metaData" and content.update(schemaString=schema))


@pytest.mark.parametrize("nest", [in_struct, in_list, in_map])
def test_nested_fields_match_in_any_case_and_absent_ones_are_null(score, nest):
    append([1], Review=nest({"Stars": 5, "body": "x"}))
    declare(nest({"added": 0.5, "body": "", "stars": 0}))
    score(*RUN)
    assert outputs("review") == nest({"added": None, "body": "x", "stars": 5}).to_pylist()


def test_a_field_that_the_table_gains_reaches_the_earlier_outputs(score):
    append([1], review=[{"body": GOOD}])
    score(*RUN)
    append([2], review=[{"body": GOOD, "stars": 1}])
    score(*RUN)
    assert [review["stars"] for review in outputs("review")] == [None, 1]
    assert score(*RUN, "--json").json["files"]["skipped"] == 2


def test_a_column_that_is_not_kept_leaves_the_outputs_current(score):
    append([1])
    score(*RUN, "--keep=id")
    append([2], stars=[5])
    assert score(*RUN, "--keep=id", "--json").json["files"]["skipped"] == 1


@pytest.mark.parametrize("older", [{}, {"review": [{"stars": 5}]}])
def test_a_named_field_that_an_older_file_lacks_is_null(score, older):
    append([1], **older)
    append([2], review=[{"stars": 1, "body": GOOD}])
    score(*RUN, "--text=review.body", "--keep=id", "--keep=review.body")
    assert outputs("prediction") == [None, "pos"]
    assert outputs("review.body") == [None, GOOD]


@pytest.mark.parametrize(
    ("named", "ids"),
    [
        ("in/month=1", [1, 2, 3]),
        ("in/month=01", [1, 2, 3]),
        ("in/month=1/*/*.parquet", [1, 2, 3]),
        ("in/month=1/team=a%20b", [1, 3]),
        ("in/*/team=c", [2]),
        ("in/month=1*", [1, 2, 3, 4]),
        ("i*/month=1", [1, 2, 3]),
    ],
)
def test_a_named_partition_has_the_files_that_the_log_gives_it(score, named, ids):
    teams = ["a b", "c", "a b"]
    append([1, 2, 4], ["month", "team"], month=[1, 1, 10], team=teams)
    Path("in/month=1").rename("in/month=01")

    def move(kind, content):
        if kind == "add":
            content["path"] = content["path"].replace("month=1/", "month=01/")

    edit_log(move)
    append([3], ["month", "team"], month=[1], team=["a b"])
    score("run", named, *RUN[2:])
    assert outputs("id") == ids


def test_the_log_is_read_from_the_region_of_the_bucket(monkeypatch):
    signatures = []

    class BucketInParis(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200 if "/eu-west-3/" in self.headers["Authorization"] else 301)
            self.send_header("x-amz-bucket-region", "eu-west-3")
            self.end_headers()

        def do_GET(self):
            signatures.append(self.headers["Authorization"])
            self.send_error(403)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), BucketInParis) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        for name in ("AWS_REGION", "AWS_DEFAULT_REGION"):
            monkeypatch.setenv(name, "us-east-1")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.setenv(name, "test")
        try:
            with pytest.raises(ScoreError, match="cannot be read"):
                TableLog(place_of("s3://paris/table"))
        finally:
            server.shutdown()
    assert signatures
    assert all("/eu-west-3/" in signature for signature in signatures)
