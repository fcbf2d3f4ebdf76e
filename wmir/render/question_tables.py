"""The tables of questions and of tags for rendered homes. A home's rows depend only on its scene graph and its id."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from random import Random
from typing import Any

from wmir.data.names import format_entity_name
from wmir.data.questions.facts import Fact
from wmir.data.questions.generation import generate_questions
from wmir.render.catalogue import ENTITY_TYPES

type Row = dict[str, Any]

_QUESTIONS_PER_IMAGE = 12
_MIN_CLEAR_SIDE = 10  # pixels
_NAMES = {entity: format_entity_name(entity).lower() for entity in ENTITY_TYPES}


def build_question_rows(root: Path, home_path: Path) -> Iterator[Row]:
    """Yield the rows of `questions.jsonl` for the home whose JSON is at `home_path`."""
    environment = home_path.parent.name
    random = Random(f"questions {environment}")
    for question in sorted(generate_questions(read_facts(root, home_path), _QUESTIONS_PER_IMAGE, random)):
        yield question._asdict() | {"environment": environment}


def build_tag_rows(root: Path, home_path: Path, wrong_rate: float) -> Iterator[Row]:
    """Yield the rows of `tags.jsonl`. A tag that is wrong at one `wrong_rate` is the same at every higher one."""
    environment = home_path.parent.name
    random = Random(f"tags {environment}")
    for image, facts in read_facts(root, home_path).items():
        clear_facts = [fact for fact in facts if fact.is_clear]
        random.shuffle(clear_facts)
        absent_names = sorted(set(_NAMES.values()) - {fact.name for fact in facts})
        wrong_names = random.sample(absent_names, len(absent_names))
        tags, wrong_count = [], 0
        for fact, wrong_name in zip(clear_facts, wrong_names, strict=False):
            is_wrong = random.random() < wrong_rate
            tags.append((fact._replace(name=wrong_name) if is_wrong else fact).format_tag())
            wrong_count += is_wrong
        source = Path(image).parent.as_posix()  # a camera position
        row = {"image": image, "tags": tags, "source": source, "environment": environment}
        yield row | {"wrong_tags": wrong_count, "wrong_tag_rate": wrong_rate}


def read_facts(root: Path, home_path: Path) -> dict[str, list[Fact]]:
    """Return the facts of each of a home's images, by its path from `root`."""
    image_paths = sorted(home_path.parent.glob("images/*/normal/*/*.jpg"))
    counts_by_name: dict[str, Counter[Fact]] = {path.name: Counter() for path in image_paths}
    for view, name, parent in _iterate_views(json.loads(home_path.read_bytes())["objects"], ""):
        box = view["bounding_box"]
        is_clear = min(box["x2"] - box["x1"], box["y2"] - box["y1"]) + 1 >= _MIN_CLEAR_SIDE
        file_name = Path(view["image"]).name.replace("_bounding_box", "")
        counts_by_name.get(file_name, Counter())[Fact(name, parent=parent, is_clear=is_clear)] += 1
    return {
        path.relative_to(root).as_posix(): [
            fact._replace(number=count) for fact, count in counts_by_name[path.name].items()
        ]
        for path in image_paths
    }


def _iterate_views(records: Sequence[Mapping[str, Any]], parent: str) -> Iterator[tuple[Mapping[str, Any], str, str]]:
    """Yield each view of each object, with its name and its parent's."""
    for record in records:
        name = _NAMES[record["assetType"]]
        yield from ((view, name, parent) for view in record["images"])
        yield from _iterate_views(record.get("children", []), name)
