import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from scorer.storage.places import place_of


class BucketInParis(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200 if "/eu-west-3/" in self.headers["Authorization"] else 301)
        self.send_header("x-amz-bucket-region", "eu-west-3")
        self.send_header("Content-Length", "7")
        self.send_header("ETag", "tag")
        self.end_headers()

    def log_message(self, *arguments):
        pass


def test_a_bucket_outside_the_configured_region_is_reached(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), BucketInParis) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for name, value in {
            "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{server.server_port}",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_EC2_METADATA_DISABLED": "true",
        }.items():
            monkeypatch.setenv(name, value)
        try:
            place = place_of("s3://paris/a.csv")
            assert place.signature() == [7, "tag"]
            assert place.region == "eu-west-3"
        finally:
            server.shutdown()
