"""The output directory of a report, a comparison, a gallery or an inspection."""

import json
import shutil
import tempfile
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from wmir.errors import WmirError
from wmir.hashing import hash_file
from wmir.runs.directory import PLOTS
from wmir.runs.files import write_json
from wmir.runs.ownership import lock_directory


@contextmanager
def stage_output(output_directory: Path, command: str) -> Iterator[Path]:
    """Yield an empty directory to write. Its files then replace those that `command` last wrote to `output_directory`.

    Any other file there, and one that was edited since, is a user's. It stays, and if it conflicts with a new file,
    nothing is written.
    """
    manifest_path = _get_manifest_path(output_directory, command)
    with (
        lock_directory(output_directory),
        tempfile.TemporaryDirectory(dir=output_directory, prefix=".partial-") as temporary,
    ):
        staging_directory = Path(temporary)
        yield staging_directory
        new_hashes = {name: hash_file(staging_directory / name) for name in _list_files(staging_directory)}
        old_hashes = _read_unchanged_hashes(output_directory, manifest_path)
        _require_no_conflicts(output_directory, new_hashes, old_hashes)
        write_json(manifest_path, [*old_hashes.items(), *new_hashes.items()])  # a crash may leave either version
        for name in old_hashes.keys() - new_hashes.keys():
            (output_directory / name).unlink()
        for name in new_hashes:
            (output_directory / name).parent.mkdir(exist_ok=True)
            shutil.move(staging_directory / name, output_directory / name)
        write_json(manifest_path, list(new_hashes.items()))


def require_replaceable(output_directory: Path, command: str, file_names: Iterable[str]) -> None:
    """Raise `WmirError` if one of `file_names` exists, and is not as `command` last wrote it."""
    if output_directory.is_file():
        raise WmirError(f"--out {output_directory} is a file, not a directory")
    old_hashes = _read_unchanged_hashes(output_directory, _get_manifest_path(output_directory, command))
    _require_no_conflicts(output_directory, file_names, old_hashes)


def _require_no_conflicts(output_directory: Path, file_names: Iterable[str], old_hashes: Container[str]) -> None:
    if conflicts := [name for name in file_names if name not in old_hashes and (output_directory / name).exists()]:
        raise WmirError(
            f"{output_directory} already has {min(conflicts)}, which must not be replaced; specify another --out"
        )


def _get_manifest_path(output_directory: Path, command: str) -> Path:
    return output_directory / f".wmir-{command}.json"


def _list_files(directory: Path) -> list[str]:
    paths = (path for pattern in ("*", f"{PLOTS}/*") for path in directory.glob(pattern))
    return [path.relative_to(directory).as_posix() for path in paths if path.is_file()]


def _read_unchanged_hashes(directory: Path, manifest_path: Path) -> dict[str, str]:
    """Return the manifest's entries whose file still has the recorded hash."""
    existing_names = set(_list_files(directory))
    try:
        entries = json.loads(manifest_path.read_bytes())
        return {
            name: digest for name, digest in entries if name in existing_names and hash_file(directory / name) == digest
        }
    except OSError, ValueError, TypeError:
        return {}
