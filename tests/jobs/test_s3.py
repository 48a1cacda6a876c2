import io
from pathlib import Path

import boto3
import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from moto.server import ThreadedMotoServer

import scorer
from scorer.tables.parquet.copying import CopyingWriter


@pytest.fixture(scope="module")
def endpoint():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def s3(endpoint, monkeypatch, tree):
    for name, value in {
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_EC2_METADATA_DISABLED": "true",
    }.items():
        monkeypatch.setenv(name, value)
    bucket = boto3.resource("s3", "us-east-1", endpoint_url=endpoint).create_bucket(Bucket="data")
    bucket.objects.delete()
    for path in Path("in").rglob("*.parquet"):
        bucket.upload_file(str(path), path.as_posix())
    return bucket


def keys(bucket):
    return [item.key for item in bucket.objects.filter(Prefix="out/") if item.key[-1] != "/"]


def table_at(bucket, key):
    return pq.read_table(io.BytesIO(bucket.Object(key).get()["Body"].read()))


def test_a_nightly_job_in_s3(s3, sentiment):
    def run(source="s3://data/in", **options):
        return scorer.run(source, "s3://data/out", model=sentiment, **options)

    assert run("s3://data/in/dt=*/a.parquet").rows == 22
    assert run().files == {"scored": 1, "skipped": 2, "failed": 0, "gated": 0}
    names = ["dt=1/a.parquet", "dt=1/b.parquet", "dt=2/a.parquet"]
    assert keys(s3) == [f"out/{name}" for name in ("_SUCCESS", *names)]
    scorer.run("in", "local", model=sentiment)
    for name in names:
        assert table_at(s3, f"out/{name}") == pq.ParquetFile(f"local/{name}").read()

    s3.upload_file("in/dt=1/a.parquet", "in/dt=2/a.parquet")
    s3.Object("in/dt=1/b.parquet").delete()
    summary = run(prune=True)
    assert (summary.rows, summary.orphans) == (10, ["s3://data/out/dt=1/b.parquet"])
    assert "out/dt=1/b.parquet" not in keys(s3)


def test_shards_filter_into_two_folders_in_s3(s3, sentiment):
    def run(**options):
        return scorer.run("in", "s3://data/out/kept", model=sentiment, where="pos>0.5", **options)

    rejects = "s3://data/out/rejected"
    for number in range(2):
        run(rejects=rejects, shard=(number, 2))
    summary = run(rejects=rejects)
    assert summary.files["skipped"] == 3
    assert {"out/kept/_SUCCESS", "out/rejected/_SUCCESS"} <= set(keys(s3))
    names = [key for key in keys(s3) if key.startswith("out/rejected/dt=")]
    assert sum(len(table_at(s3, name)) for name in names) == 33 - summary.kept > 0
    run()
    assert "out/rejected/_SUCCESS" not in keys(s3)


def test_a_crash_publishes_nothing_and_the_journal_is_in_the_bucket(s3, sentiment, monkeypatch):
    arguments = "s3://data/in/dt=2/a.parquet", "s3://data/out/a.parquet"
    with monkeypatch.context() as patch, pytest.raises(scorer.ScoreError, match="ZeroDivision"):
        patch.setattr(CopyingWriter, "finish", lambda _: 1 / 0)
        scorer.run(*arguments, model=sentiment)
    assert "out/a.parquet" not in keys(s3)
    assert scorer.run(*arguments, model=sentiment).resumed_rows == 12
    assert not any(key.endswith(".npz") for key in keys(s3))


def test_compressed_text_from_s3_to_disk(s3, score):
    s3.put_object(Key="a.csv.zst", Body=pa.compress(b"text\ngreat\n", "zstd", asbytes=True))
    score("run", "s3://data/a.csv.zst", "-o", "out.csv")
    assert "great,pos" in Path("out.csv").read_text()
    assert "no file or folder" in score("run", "s3://data/missing.csv", code=1).err


def test_only_the_live_rows_of_a_delta_table_in_s3_are_scored(s3, sentiment):
    def upload():
        for path in Path("table").rglob("*"):
            if path.is_file():
                s3.upload_file(str(path), path.as_posix())

    def run(**options):
        scorer.run("s3://data/table", "s3://data/out", model=sentiment, **options)
        tables = [table_at(s3, key) for key in keys(s3) if key != "out/_SUCCESS"]
        return sorted(number for table in tables for number in table["id"].to_pylist())

    rows = pa.table({"id": [1, 2, 3], "text": ["a great film"] * 3, "day": ["a b", "a b", "c"]})
    deltalake.write_deltalake("table", rows, partition_by=["day"])
    upload()
    assert run() == [1, 2, 3]
    deltalake.DeltaTable("table").delete("id = 2")
    upload()
    with pytest.raises(scorer.ScoreError, match="deleted or rewritten"):
        run()
    assert "out/_SUCCESS" not in keys(s3)
    assert run(prune=True) == [1, 3]
    assert "out/_SUCCESS" in keys(s3)


def test_a_refused_run_withdraws_success_from_a_bucket(s3, sentiment):
    scorer.run("s3://data/in", "s3://data/out", model=sentiment)
    assert "out/_SUCCESS" in keys(s3)
    with pytest.raises(scorer.ScoreError, match="no file or folder"):
        scorer.run("s3://data/in/dt=3", "s3://data/out", model=sentiment)
    assert "out/_SUCCESS" not in keys(s3)
