import json
import os
import shutil
import signal
import subprocess
import sys
import time
import zipfile

import psutil
import pytest

from wmir import rendering
from wmir.cli import main
from wmir.data.benchmark import load_benchmark
from wmir.data.dataset import SAMPLE_ROOT
from wmir.data.grounding.homes import find_homes
from wmir.settings import DataSettings
from wmir.tasks.questions.task import QuestionsTask


def build_command(directory, *options):
    return [sys.executable, "-m", "wmir", "render", str(directory), *options]


def wait_until(condition, timeout=180):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def enable_sigint():
    """A background shell job ignores it."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_directory_with_a_users_file_is_refused(library_directory, tmp_path):
    (tmp_path / "CREDITS.md").write_text("mine")
    with pytest.raises(SystemExit, match=r"contains CREDITS\.md but no render\.json"):
        main(["render", str(tmp_path)])
    assert (tmp_path / "CREDITS.md").read_text() == "mine"


def test_directory_with_other_furniture_is_refused(library_directory, tmp_path):
    record = {"format_version": 1, "identity": {"furniture": "standard", "variation": False, "generator_version": 1}}
    (tmp_path / "render.json").write_text(json.dumps(record))
    with pytest.raises(SystemExit, match="furniture standard, not unseen"):
        main(["render", str(tmp_path), "--furniture=unseen"])


def test_missing_library_error_names_the_debian_package(tmp_path):
    with pytest.raises(SystemExit, match="apt install sweethome3d-furniture"):
        main(["render", str(tmp_path / "homes"), f"--libraries={tmp_path}"])
    assert not (tmp_path / "homes").exists()


def test_library_of_another_version_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "BlendSwap-CC-0.sh3f", "w") as archive:
        archive.writestr("PluginFurnitureCatalog.properties", "version=1.9\n")
    with pytest.raises(SystemExit, match=r"not of version 1\.8"):
        main(["render", str(tmp_path / "homes"), f"--libraries={tmp_path}"])


def test_missing_extra_error_names_it(tmp_path, monkeypatch):
    monkeypatch.setattr(rendering, "find_spec", lambda name: None)
    with pytest.raises(SystemExit, match=r"pip install '\.\[render\]'"):
        main(["render", str(tmp_path)])


@pytest.mark.slow
def test_missing_mesa_error_names_the_debian_packages(library_directory, tmp_path):
    environment = os.environ | {"__EGL_VENDOR_LIBRARY_DIRS": str(tmp_path)}
    process = subprocess.run(build_command(tmp_path / "homes"), env=environment, capture_output=True, text=True)
    assert process.returncode == 1
    assert "apt install libegl1" in process.stderr.splitlines()[-1]
    assert "Traceback" not in process.stderr


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_command_leaves_no_partial_home_or_process_and_resumes(library_directory, tmp_path, signal_number):
    command = build_command(tmp_path, "--homes=2", "--first_id=1003", "--workers=1")
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=enable_sigint) as process:
        wait_until(lambda: any(tmp_path.glob("*/.1004.partial/images")))
        children = psutil.Process(process.pid).children()
        process.send_signal(signal_number)
        assert "Traceback" not in process.communicate()[1]
    wait_until(lambda: not any(map(is_running, children)), timeout=20)
    [first_home] = find_homes(tmp_path)
    modification_time = (tmp_path / first_home).stat().st_mtime_ns

    assert "Rendered 1 home" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert (tmp_path / first_home).stat().st_mtime_ns == modification_time
    assert not any(tmp_path.glob("*/.*"))
    benchmark = load_benchmark(DataSettings(str(tmp_path)))
    assert set(benchmark.rows["environment"]) == {"1003", "1004"}
    assert benchmark.skipped.empty
    assert "Rendered 0 homes" in subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_tables_are_added_to_existing_homes_and_an_edited_one_is_kept(library_directory, tmp_path):
    identity = {"furniture": "standard", "variation": False, "generator_version": 1}
    (tmp_path / "render.json").write_text(json.dumps({"format_version": 1, "identity": identity}))
    shutil.copytree(SAMPLE_ROOT / "Release1/1007", tmp_path / "Release1/1007")
    command = ["render", str(tmp_path), "--homes=1", "--first_id=1007"]
    main([*command, "--with", "questions"])
    main([*command, "--with=tags", "--wrong_tags=0"])
    dataset = QuestionsTask().load_dataset(DataSettings(str(tmp_path)), (), None)
    assert len(dataset.rows) == len((tmp_path / "questions.jsonl").read_text().splitlines()) > 100
    assert {json.loads(line)["wrong_tags"] for line in (tmp_path / "tags.jsonl").read_text().splitlines()} == {0}
    assert load_benchmark(DataSettings(str(tmp_path))).rows["environment"].nunique() == 1

    (tmp_path / "tags.jsonl").write_text("mine")
    with pytest.raises(SystemExit, match="must not be replaced"):
        main([*command, "--with=questions,tags"])
    assert (tmp_path / "tags.jsonl").read_text() == "mine"
