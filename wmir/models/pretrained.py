"""Finding and loading published checkpoints, by hub name or directory."""

import json
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
from transformers import AutoTokenizer
from transformers.utils import ADAPTER_CONFIG_NAME, CONFIG_NAME, find_adapter_config_file
from transformers.utils.logging import set_tqdm_hook

from wmir.errors import WmirError, get_first_line
from wmir.hashing import hash_file, hash_json

TOKENIZER_CONFIG = "tokenizer_config.json"
_MODEL_FILE_SUFFIXES = (".safetensors", ".bin", ".json", ".model")

# Cached models for which the hub was unreachable at their last lookup. Without `local_files_only`, the libraries
# would retry for minutes, for optional files that are not in the cache.
_is_cache_only: dict[str | None, bool] = {}


@dataclass(frozen=True)
class Pretrained:
    """A checkpoint that exists.

    Attributes:
        name: The hub name, or the directory's absolute path.
        commit: The hub commit, or None for a directory.
        config: The contents of its `config.json`.
    """

    name: str
    commit: str | None
    config: dict[str, Any]

    def has_local_tokenizer(self) -> bool:
        """Return whether this is a directory that contains a tokenizer."""
        return self.commit is None and Path(self.name, TOKENIZER_CONFIG).is_file()

    def compute_version(self, text_files: Collection[str] = ()) -> str:
        """Return the commit, or a hash of the directory's model files and `text_files`."""
        if self.commit:
            return self.commit
        names = {"vocab.txt", *text_files}
        paths = [
            path for path in Path(self.name).iterdir() if path.suffix in _MODEL_FILE_SUFFIXES or path.name in names
        ]
        return hash_json({path.name: hash_file(path) for path in paths})


@contextmanager
def report_load_errors(name: object) -> Iterator[None]:
    """Convert any exception about the checkpoint `name` to a one-line `WmirError`."""
    try:
        yield
    except WmirError:
        raise
    except Exception as error:
        raise WmirError(f"cannot load {name}: {get_first_line(error)}") from error


def find_pretrained(name: str, revision: str | None = None, marker_file: str = CONFIG_NAME) -> Pretrained:
    """Look a checkpoint up by its JSON `marker_file`, without downloading its weights."""
    directory = Path(name).expanduser()
    if directory.is_dir():
        path = _find_local_file(name, directory, marker_file)
        name, commit = str(directory.absolute()), None
    elif directory.exists() or name.startswith((".", "/", "~")) or name.count("/") > 1:
        raise WmirError(f"cannot load {name}: there is no such directory")
    else:
        path = _download_file(name, revision, marker_file)
        commit = path.parent.name  # the cache stores files under snapshots/<commit>/
    with report_load_errors(name):
        if marker_file == CONFIG_NAME:
            _require_no_adapter(name, commit)
        return Pretrained(name, commit, dict(json.loads(path.read_bytes())))


def _find_local_file(name: str, directory: Path, file_name: str) -> Path:
    if (directory / file_name).is_file():
        return directory / file_name
    hint = ""
    if (directory / ADAPTER_CONFIG_NAME).is_file():
        hint = "; an adapter goes to --checkpoint"
    raise WmirError(f"cannot load {name}: the directory has no {file_name}{hint}")


def _download_file(name: str, revision: str | None, file_name: str) -> Path:
    try:
        _is_cache_only[name] = _is_cached_and_unreachable(name, revision, file_name)
        path = huggingface_hub.hf_hub_download(
            name, file_name, revision=revision, local_files_only=_is_cache_only[name]
        )
    except Exception as error:
        at_revision = f" at model.revision {revision}" if revision else ""
        raise WmirError(
            f"cannot load {name}{at_revision}: it is not a directory, and the Hugging Face hub did not serve it "
            f"({get_first_line(error)})"
        ) from error
    return Path(path)


def _is_cached_and_unreachable(name: str, revision: str | None, file_name: str) -> bool:
    if not isinstance(huggingface_hub.try_to_load_from_cache(name, file_name, revision=revision), str):
        return False
    try:
        huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(name, file_name, revision=revision))
    except Exception:
        return True
    return False


def _require_no_adapter(name: str, commit: str | None) -> None:
    """transformers would apply an adapter in a full model's directory, although merged weights already contain it."""
    if find_adapter_config_file(name, revision=commit, local_files_only=_is_cache_only.get(name, False)):
        raise WmirError(
            f"cannot load {name}: it has {ADAPTER_CONFIG_NAME} beside a full model, whose weights may already contain "
            "that adapter. Specify a directory without the adapter's files, and merge the adapter first if necessary"
        )


def get_hub_options(name: str | None, revision: str | None) -> dict[str, Any]:
    """Return the arguments with which transformers reads the files of the checkpoint `name`."""
    return {"revision": revision, "trust_remote_code": False, "local_files_only": _is_cache_only.get(name, False)}


def load_component(component_class: Any, name: str | None, revision: str | None = None, **options: Any) -> Any:
    """Load a config, tokenizer, processor or model through the `from_pretrained` of `component_class`."""
    with report_load_errors(name):
        return component_class.from_pretrained(name, **get_hub_options(name, revision), **options)


def load_tokenizer(name: str | None, revision: str | None = None) -> Any:
    return load_component(AutoTokenizer, name, revision)


def load_weights(
    model_class: Any, name: str | None, revision: str | None = None, *, strict: bool = False, **options: Any
) -> Any:
    """Call `from_pretrained`, but raise `WmirError` where transformers would initialize a weight randomly.

    With `strict`, an unexpected weight is an error too.
    """
    # For a model with only .bin weights, transformers would request a conversion on the hub, in the user's name.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    options |= {"output_loading_info": True, "ignore_mismatched_sizes": True}
    options["use_kernels"] = False  # on a GPU, the default downloads code from the hub and runs it
    if _is_cache_only.get(name):  # the Auto classes look for an adapter with separate options
        options["adapter_kwargs"] = {"local_files_only": True}
    with _hide_loading_bar():
        network, loading_info = load_component(model_class, name, revision, **options)
    keys_by_message = {
        "it lacks {} of the model's weights": loading_info["missing_keys"],
        "{} of its weights have the wrong shape": [key for key, *_ in loading_info["mismatched_keys"]],
        "{} of its weights are not the model's": loading_info["unexpected_keys"] if strict else [],
    }
    for message, keys in keys_by_message.items():
        if keys:
            raise WmirError(f"cannot load {name}: {message.format(len(keys))}, such as {min(keys)}")
    return network.eval()


@contextmanager
def _hide_loading_bar() -> Iterator[None]:
    """transformers' `disable_progress_bar` would also hide the bars of downloads."""
    previous_hook = set_tqdm_hook(lambda factory, args, kwargs: factory(*args, **kwargs | {"disable": True}))
    try:
        yield
    finally:
        set_tqdm_hook(previous_hook)
