"""Weights & Biases logging, verified from the client's offline run files."""

import json
import os
import socket
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pandas as pd
import pytest
import wandb

from wmir.boxes import EDGES
from wmir.engine import wandb_run
from wmir.evaluation import evaluate
from wmir.models.language.grounder import GenerativeGrounder
from wmir.settings import EvaluateSettings
from wmir.training import train

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def isolated_wandb(monkeypatch, tmp_path):
    """No login, and a server address at which nothing listens."""
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    for name in ("NETRC", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{unused_socket.getsockname()[1]}")
        monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
        monkeypatch.setenv("WANDB_SILENT", "true")
        yield
        wandb.teardown()


def read_records(directory, kind):
    records = []
    for log in sorted(directory.glob("wandb/offline-run-*/*.wandb")):
        lines = subprocess.check_output([sys.executable, "-m", "wandb", "leet", "inspect", "--json", log], text=True)
        records += [record[kind] for record in map(json.loads, lines.splitlines()) if record["type"] == kind]
    return records


@pytest.mark.parametrize("family", ["kosmos2", "transformers"])
def test_resumed_training_logs_to_same_wandb_run(settings, models, family, monkeypatch, capsys):
    monkeypatch.setenv("WANDB_MODE", "offline")
    settings, loss, call_indices = (
        replace(settings, model=models[family], wandb="homes"),
        GenerativeGrounder.loss,
        iter(range(99)),
    )

    def interrupt_ninth_call(*arguments):
        if next(call_indices) == 8:
            raise KeyboardInterrupt
        return loss(*arguments)

    monkeypatch.setattr(GenerativeGrounder, "loss", interrupt_ninth_call)
    with pytest.raises(KeyboardInterrupt):
        train(settings)
    result = train(settings)
    directory = result.directory
    sync_command = capsys.readouterr().err.rpartition("W&B: ")[2]
    assert all(str(part) in sync_command for part in directory.glob("wandb/offline-run-*"))

    starts = [start for start in read_records(directory, "run") if "display_name" in start]
    assert len(starts) >= 2
    assert {(start["project"], start["run_id"]) for start in starts} == {("homes", starts[0]["run_id"])}
    assert starts[0]["config"]["update"]["lora"]["rank"] == 2
    assert {metric["step_metric"] for metric in read_records(directory, "metric")} == {"trainer/global_step"}

    logged = {}
    for entry in read_records(directory, "history"):
        logged.setdefault(entry["item"]["trainer/global_step"], {}).update(entry["item"])
    history = pd.read_csv(directory / "history.csv", index_col="step")
    assert {"train/loss", "train/learning_rate", "train/rows_per_second", "validation/mean_iou/large"} <= set(history)
    for step, metrics in history.iterrows():
        assert {name: logged[step][name] for name in metrics.dropna().index} == pytest.approx(dict(metrics.dropna()))
    assert logged[9]["test/difference/match_rate"] == pytest.approx(
        result.comparison.differences["match_rate"].difference
    )
    assert logged[9]["validation/entities.nrows"] == 3
    assert logged[9]["test/adapter/rows.nrows"] == len(result.adapter.rows)
    assert logged[1]["train/gradient_norm"] > 0
    assert logged[9]["validation/loss"] < logged[3]["validation/loss"]
    assert len({start["run_group"] for start in starts}) == 1

    logged_boxes = logged[9]["test/adapter/images.all_boxes"][0]
    rows = result.adapter.rows[result.adapter.rows["image"] == result.adapter.rows["image"][0]]
    for layer, boxes in (("target", rows[EDGES].to_numpy().tolist()), ("predicted", rows["box"].dropna())):
        written = json.loads(
            next(directory.glob(f"wandb/offline-run-*/files/{logged_boxes[layer]['path']}")).read_text()
        )
        corners = [[box["position"][key] for key in ("minX", "minY", "maxX", "maxY")] for box in written["box_data"]]
        assert corners == [list(box) for box in boxes]
    [adapter] = [artifact for artifact in read_records(directory, "artifact") if artifact["type"] == "model"]
    assert {"adapter_model.safetensors", "adapter_config.json"} < {
        file["path"] for file in adapter["manifest"]["contents"]
    }


@pytest.mark.parametrize("key", [None, "0" * 40])
def test_logging_falls_back_to_offline_without_login_or_network(settings, monkeypatch, capsys, key):
    monkeypatch.setattr(wandb_run, "_INIT_TIMEOUT_SECONDS", 3)
    if key:
        monkeypatch.setenv("WANDB_API_KEY", key)
    run = evaluate(EvaluateSettings(settings.model, settings.data, threshold=0.1, wandb="homes", out=settings.out))
    assert "W&B: logging offline" in capsys.readouterr().err
    assert read_records(run.folder, "history")[0]["item"]["evaluation/match_rate"] == run.metrics["match_rate"]


def test_caller_run_stays_active_and_environment_variables_apply(settings, monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    caller_run = wandb.init(project="caller", dir=tmp_path)
    monkeypatch.setenv("WANDB_NAME", "baseline")
    monkeypatch.setenv("WANDB_RUN_ID", "run0001")
    run = evaluate(EvaluateSettings(settings.model, settings.data, wandb="homes", out=settings.out))
    assert wandb.run is caller_run
    caller_run.log({"value": 1})
    caller_run.finish()
    start = read_records(run.folder, "run")[0]
    assert (start["project"], start["run_id"], start["display_name"]) == ("homes", "run0001", "baseline")
    assert [
        list(entry["item"].keys() & {"value", wandb_run.STEP_KEY}) for entry in read_records(tmp_path, "history")
    ] == [["value"]]


def test_failed_upload_is_reported(tmp_path, monkeypatch, capsys):
    def finish(exit_code):
        raise TimeoutError("timed out")

    run = SimpleNamespace(offline=False, disabled=False, id="a", dir=tmp_path / "run-a/files", finish=finish)
    run.define_metric = lambda *_, **__: None
    init_options = {}
    monkeypatch.setattr(wandb, "login", lambda **_: True)
    monkeypatch.setattr(wandb, "init", lambda **options: init_options.update(options) or run)
    with wandb_run.open_wandb_run("homes", tmp_path, "evaluate", {}):
        assert init_options["settings"].finish_timeout_raises
    assert f"the upload failed (timed out); `wandb sync {tmp_path / 'run-a'}`" in capsys.readouterr().err
