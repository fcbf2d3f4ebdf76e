"""A sweep's file, and the settings of each of its cells."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, fields, replace
from itertools import product
from pathlib import Path
from typing import Any

import yaml

from wmir.errors import WmirError
from wmir.hashing import hash_json
from wmir.settings.model_commands import EvaluateSettings, TrainSettings
from wmir.settings.parsing import find_bundled_configs, parse_command_line
from wmir.settings.validation import require_option

_RESERVED_OPTIONS = ("out", "wandb", "devices", "spread")
_MAX_NAME_LENGTH = 60


@dataclass(frozen=True)
class Cell:
    """One run: a method, which is a `model` with a prompt and a zoom, on a dataset with a seed.

    Attributes:
        training: For a model that the sweep trains, the settings of that.
    """

    model: str
    method: str
    dataset: str
    seed: int | None
    settings: EvaluateSettings
    training: TrainSettings | None = None

    @property
    def name(self) -> str:
        return f"{self.method} on {self.dataset}" + ("" if self.seed is None else f", seed {self.seed}")


@dataclass
class Sweep:
    """The keys of a sweep's file. docs/sweeps.md describes them."""

    models: Any = ()
    checkpoints: Any = ()
    prompts: Any = ()
    zooms: Any = ()
    datasets: Any = ("sample",)
    seeds: Any = ()
    options: Any = None
    baseline: Any = None
    trainings: Any = ()

    def list_cells(self, checkpoint_directory: Path) -> list[Cell]:
        """Return the cells, with those of one model next to each other. Raise `WmirError` for an invalid option.

        Trainings get directories in `checkpoint_directory` that are named for their settings.
        """
        models = _name_entries(self.models, "config", "models")
        checkpoints = _name_entries(self.checkpoints, "checkpoint", "checkpoints")
        trainings = _name_entries(self.trainings, "config", "trainings")
        datasets = _name_entries(self.datasets, "data.root", "datasets")
        expected = "one or more, unless there are checkpoints or trainings"
        require_option(bool(models or checkpoints or trainings), "models", self.models, expected)
        require_option(
            models.keys().isdisjoint(checkpoints), "checkpoints", self.checkpoints, "named unlike the models"
        )
        is_distinct = trainings.keys().isdisjoint(models | checkpoints)
        require_option(is_distinct, "trainings", self.trainings, "named unlike the models and checkpoints")
        require_option(bool(datasets), "datasets", self.datasets, "one or more")
        prompts, zooms, seeds = (_parse_axis(name, getattr(self, name)) for name in ("prompts", "zooms", "seeds"))
        common_options = dict(_flatten_options(self.options or {}))
        cells = []
        trainings_by_key: dict[tuple[str, str, int | None], TrainSettings] = {}
        for (model, options), seed, (dataset, data_options), prompt, zoom in product(
            (models | trainings | checkpoints).items(), seeds, datasets.items(), prompts, zooms
        ):
            variants = [prompt if len(prompts) > 1 else None, f"zoom {zoom}" if len(zooms) > 1 else None]
            method = ", ".join(filter(None, [model, *variants]))
            axes = {"data.prompt": prompt, "zoom": zoom, "data.seed": seed}
            try:
                parent = str(options.get("checkpoint"))
                parent_training = trainings_by_key.get((parent, dataset, seed))
                if parent in trainings and not parent_training:
                    raise WmirError(f"its checkpoint {parent} must be an earlier entry of trainings")
                training = parent_training
                if model in trainings:
                    parent_path = Path(str(parent_training.out)) if parent_training else None
                    training = _build_training(
                        options | data_options, seed, parent_path, model, dataset, checkpoint_directory
                    )
                    trainings_by_key[model, dataset, seed] = training
                    options = {key: value for key, value in options.items() if key.startswith("data.")}
                if training:
                    options = options | {"checkpoint": training.out}
                values = common_options | options | data_options
                values |= {key: value for key, value in axes.items() if value is not None}
                cells.append(
                    Cell(model, method, dataset, seed, _build_settings(EvaluateSettings, values, seed), training)
                )
            except WmirError as error:
                raise WmirError(f"{method} on {dataset}: {error}") from error
        return cells


def name_directory(method: str, dataset: str, identity: object) -> str:
    """Return a name that is safe in any file system, and that differs for another `identity`."""
    name = re.sub(r"\W+", "-", f"{method}-{dataset}", flags=re.ASCII)[:_MAX_NAME_LENGTH].strip("-")
    return f"{name}-{hash_json([identity, method, dataset])[:8]}"


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML keeps only the last of two equal keys, which would drop a model."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                raise yaml.YAMLError(f"line {key.start_mark.line + 1} repeats the key {key.value}")
        return super().construct_mapping(node, deep)


def read_sweep(name: str) -> Sweep:
    """Return the sweep in the file `name`, or the bundled one of that name."""
    path = Path(name).expanduser()
    if not path.is_file():
        bundled_path = find_bundled_configs()["detr"].parent / "sweeps" / f"{name}.yml"
        if not re.fullmatch(r"\w+", name) or not bundled_path.is_file():
            raise WmirError(f"the sweep {name} is not a file")
        path = bundled_path
    try:
        content = yaml.load(path.read_bytes(), _UniqueKeyLoader)
    except yaml.YAMLError as error:
        raise WmirError(f"{path}: {' '.join(str(error).split())}") from error
    keys = [field.name for field in fields(Sweep)]
    if not isinstance(content, dict) or content.keys() - set(keys):
        unknown_keys = sorted(map(str, content.keys() - set(keys))) if isinstance(content, dict) else []
        raise WmirError(
            f"{path} may have the keys {', '.join(keys)}" + "".join(f", but not {key}" for key in unknown_keys[:1])
        )
    return Sweep(**content)


def _parse_axis(name: str, values: Any) -> list[Any]:
    """Return [None] for an axis that the file lacks."""
    value_type = int if name == "seeds" else str
    is_valid = isinstance(values, list | tuple) and all(type(value) is value_type for value in values)
    noun = "integers" if name == "seeds" else "texts, in quotes if they have braces"
    require_option(is_valid and len(set(values)) == len(values), name, values, f"a list of distinct {noun}")
    return list(values) or [None]


def _name_entries(entries: Any, option: str, key: str) -> dict[str, dict[str, Any]]:
    """Return the options of each entry, by name. An entry that is a text is the value of `option`."""
    if isinstance(entries, list | tuple) and all(isinstance(entry, str) for entry in entries):
        names = [Path(entry).stem or entry for entry in entries]
        entries = dict(zip(names if len(set(names)) == len(names) else entries, entries, strict=True))
    is_valid = isinstance(entries, dict) and all(isinstance(entry, str | dict) for entry in entries.values())
    require_option(is_valid, key, entries, "a list of texts, or a mapping from names to texts or to options")
    prefix = "data." if option == "data.root" else ""
    return {
        str(name): {option: entry} if isinstance(entry, str) else dict(_flatten_options(entry, prefix))
        for name, entry in entries.items()
    }


def _flatten_options(options: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    require_option(isinstance(options, dict), "options", options, "a mapping, as in a config")
    for name, value in options.items():
        if isinstance(value, dict) and not prefix:
            yield from _flatten_options(value, f"{name}.")
        else:
            yield f"{prefix}{name}", value


def _build_training(
    options: dict[str, Any], seed: int | None, parent_path: Path | None, model: str, dataset: str, directory: Path
) -> TrainSettings:
    """The name of its checkpoint in `directory` depends on that of `parent_path`, but not on the sweep's location."""
    settings = _build_settings(TrainSettings, options | ({} if seed is None else {"train.seed": seed}), seed)
    name = name_directory(model, dataset, [asdict(settings), parent_path and parent_path.name])
    return replace(
        settings, out=str(directory / name), checkpoint=str(parent_path) if parent_path else settings.checkpoint
    )


def _build_settings[S](settings_class: type[S], options: Mapping[str, Any], seed: int | None) -> S:
    arguments = []
    for name, value in options.items():
        if name in _RESERVED_OPTIONS:
            raise WmirError(f"a sweep does not take {name} for its runs")
        if name == "checkpoint" and seed is not None:
            value = str(value).replace("{seed}", str(seed))
        text = value if isinstance(value, str) else yaml.safe_dump([value], default_flow_style=True, width=1e9)[1:-2]
        arguments.append(f"--{name}={text}")
    return parse_command_line(settings_class, "wmir sweep", arguments)
