"""`model.endpoint`, against a mock server and against transformers' server with SmolVLM."""

import base64
import io
import json
import socket
import subprocess
import sys
import threading
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import transformers
from PIL import Image

from tests.support.coco import write_coco
from wmir.errors import WmirError
from wmir.evaluation import evaluate
from wmir.grounding import Finder
from wmir.models import endpoint
from wmir.settings import DataSettings, EvaluateSettings, ModelSettings

KEY = "sk-secret-1234"
ANSWER = '[{"bbox_2d": [100, 100, 400, 400]}]'


class Handler(BaseHTTPRequestHandler):
    """Follows `server.script` for the first requests, and answers the others correctly."""

    def do_POST(self):
        request, server = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server
        with server.lock:
            server.requests.append((self.headers["Authorization"], request))
            action = server.script.pop(0) if server.script else {}
            server.active_count += 1
            server.max_active_count = max(server.max_active_count, server.active_count)
        time.sleep(action.get("delay", 0.02))
        choice = {"message": {"role": "assistant", "content": action.get("text", ANSWER)}}
        body = {
            "choices": [choice | {"finish_reason": action.get("reason", "stop")}],
            "usage": {"completion_tokens": 9},
        }
        content = action.get("body", json.dumps(body)).encode()
        with server.lock:
            server.active_count -= 1
        self.send_response(action.get("status", 200))
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content) + action.get("missing_bytes", 0)))
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.script, server.requests, server.lock = [], [], threading.Lock()
        server.active_count = server.max_active_count = 0
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def settings(server, tmp_path):
    path = write_coco(
        tmp_path / "data", [f"{i}.jpg" for i in range(12)], [(i, "mug", [10, 10, 30, 30]) for i in range(12)]
    )
    url = f"http://127.0.0.1:{server.server_port}/v1"
    model = ModelSettings(pretrained="any/name:7b", endpoint=url, dialect="qwen3", concurrency=2)
    return EvaluateSettings(model, DataSettings(str(path)), out=str(tmp_path / "run"))


def test_transient_failures_are_retried_within_the_concurrency_limit_and_the_key_is_not_stored(server, settings):
    server.script = [{"status": 429}, {"status": 503}, {"missing_bytes": 9}]
    run = evaluate(settings)
    assert run.metrics["match_rate"] == 1
    assert (len(server.requests), server.max_active_count) == (12 + 3, 2)
    assert {(header, request["model"]) for header, request in server.requests} == {(f"Bearer {KEY}", "any/name:7b")}
    assert not any(KEY.encode() in path.read_bytes() for path in run.folder.rglob("*") if path.is_file())


def test_request_that_times_out_is_retried(server, settings, monkeypatch):
    monkeypatch.setattr(endpoint, "_TIMEOUT_SECONDS", 1)
    server.script = [{"delay": 2, "text": "late"}]
    assert evaluate(settings).metrics["match_rate"] == 1


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ([{"status": 500}] * 30, "500"),
        ([{"status": 401, "body": json.dumps({"error": f"bad key {KEY}"})}], r"bad key \$OPENAI_API_KEY"),
        ([{"reason": "length", "text": ANSWER[:20]}], "cut off"),
        ([{"reason": "content_filter"}], "ended with content_filter"),
        ([{"body": "{}"}], "gave no answer"),
    ],
)
def test_failed_request_stops_the_run_and_is_repeated_instead_of_scored(server, settings, actions, message):
    server.script = [{}] * 8 + actions
    with pytest.raises(WmirError, match=message):
        evaluate(settings)
    server.script, server.requests = [], []
    assert evaluate(replace(settings, model=replace(settings.model, concurrency=1))).metrics["match_rate"] == 1
    assert len(server.requests) == 4


def test_boxes_in_pixels_refer_to_the_image_that_was_sent(server, settings):
    answer = Finder(replace(settings.model, dialect="qwen2.5")).find(Image.new("RGB", (600, 450)), "mug")["mug"]
    url = server.requests[0][1]["messages"][0]["content"][0]["image_url"]["url"]
    assert Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).size == (588, 448)
    assert answer.boxes[0] == pytest.approx((100 / 588, 100 / 448, 400 / 588, 400 / 448))


def test_url_with_a_key_is_refused_without_repeating_it():
    with pytest.raises(WmirError, match="without a login") as error:
        ModelSettings(endpoint=f"http://localhost/v1?key={KEY}")
    assert KEY not in str(error.value)


@pytest.mark.extended
def test_smolvlm_through_a_server_writes_what_it_writes_in_process(tmp_path, monkeypatch):
    name, directory = "HuggingFaceTB/SmolVLM-256M-Instruct", str(tmp_path / "smolvlm")
    transformers.AutoModelForImageTextToText.from_pretrained(name).save_pretrained(directory)
    transformers.AutoProcessor.from_pretrained(name, do_image_splitting=False, do_resize=False).save_pretrained(
        directory
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    command = [
        sys.executable,
        "-m",
        "transformers.cli.transformers",
        "serve",
        directory,
        "--dtype=float32",
        "--device=cpu",
    ]
    with subprocess.Popen([*command, "--host=127.0.0.1", f"--port={port}"]) as process:
        try:
            while socket.socket().connect_ex(("127.0.0.1", port)):
                assert process.poll() is None
                time.sleep(0.5)
            local = ModelSettings(pretrained=directory, precision="fp32", dialect="digits", max_tokens=12)
            remote = replace(local, endpoint=f"http://127.0.0.1:{port}/v1", concurrency=1)
            local_run, remote_run = (
                evaluate(
                    EvaluateSettings(model, DataSettings(limit=5), protocol="study", out=str(tmp_path / str(index)))
                )
                for index, model in enumerate((local, remote))
            )
        finally:
            process.kill()
    expected = local_run.rows["text"].str.removesuffix("<end_of_utterance>").str.strip()
    assert remote_run.rows["text"].str.strip().tolist() == expected.tolist()
    assert expected.nunique() > 1
