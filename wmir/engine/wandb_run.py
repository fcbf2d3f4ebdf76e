"""Starting, resuming and finishing the Weights & Biases run of an output directory."""

import glob
import os
import shlex
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

lazy import wandb

from wmir.errors import WmirError, get_first_line
from wmir.runs.files import write_text

STEP_KEY = "trainer/global_step"
_INIT_TIMEOUT_SECONDS = 30
_FINISH_TIMEOUT_SECONDS = 300


@contextmanager
def open_wandb_run(
    project: str | None, directory: Path, job_type: str, config: dict[str, Any], group: str | None = None
) -> Iterator[Any]:
    """Yield the W&B run of `directory`, resumed if it has one, or None without a `project`."""
    if not project:
        yield None
        return
    try:
        run = _start_run(project, directory, job_type, config, group)
    except Exception as error:
        raise WmirError(f"cannot start a W&B run in {project}, even offline: {get_first_line(error)}") from error
    exit_code = 1
    try:
        yield run
        exit_code = 0
    finally:
        _finish_run(run, exit_code)


def _start_run(project: str, directory: Path, job_type: str, config: dict[str, Any], group: str | None) -> Any:
    os.environ.setdefault("WANDB_SILENT", "true")
    id_path = directory / "wandb" / "id"
    if not id_path.exists():
        id_path.parent.mkdir(exist_ok=True)
        write_text(id_path, uuid.uuid4().hex[:12])

    def init_run(**options: Any) -> Any:
        settings = wandb.Settings(
            init_timeout=float(os.environ.get("WANDB_INIT_TIMEOUT", _INIT_TIMEOUT_SECONDS)),
            finish_timeout=float(os.environ.get("WANDB_FINISH_TIMEOUT", _FINISH_TIMEOUT_SECONDS)),
            finish_timeout_raises=True,
            console="off",
        )
        run = wandb.init(
            project=project,
            config=config,
            settings=settings,
            reinit="create_new",  # a run of the calling program stays active, and receives nothing
            id=os.environ.get("WANDB_RUN_ID") or id_path.read_text(),
            name=os.environ.get("WANDB_NAME") or directory.absolute().name,
            job_type=os.environ.get("WANDB_JOB_TYPE") or job_type,
            group=os.environ.get("WANDB_RUN_GROUP") or group,
            dir=os.environ.get("WANDB_DIR") or directory,
            **options,
        )
        run.define_metric("*", step_metric=STEP_KEY)
        return run

    if wandb.setup().settings.mode in ("offline", "dryrun", "disabled"):
        return init_run()
    try:
        if wandb.login(prompt=False, verify=False):
            return init_run(resume=os.environ.get("WANDB_RESUME", "allow"))
        reason = "you are not logged in"
    except wandb.Error as error:
        reason = get_first_line(error)
        if wandb.run is None:  # otherwise this would finish the calling program's run
            wandb.teardown()  # the failed attempt still reserves the run's id
    print(f"W&B: logging offline ({reason})", file=sys.stderr)
    return init_run(mode="offline")


def _finish_run(run: Any, exit_code: int) -> None:
    """Finish `run`, and print its URL or the command that uploads it."""
    status = "saved offline" if run.offline else None
    try:
        run.finish(exit_code=exit_code)
    except Exception as error:
        status = f"the upload failed ({get_first_line(error)})"
    if status:
        directory = Path(run.dir).parent
        earlier_directories = directory.parent.glob(f"offline-run-*-{glob.escape(run.id)}")  # of a resumed run
        command = shlex.join(["wandb", "sync", *map(str, sorted({*earlier_directories, directory}))])
        status += f"; `{command}` uploads it"
    if not run.disabled:
        print(f"W&B: {status or run.url}", file=sys.stderr)
