"""The web pipeline: from a table of tagged images to training questions, with the images in curriculum order."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from random import Random

import pandas as pd
import pyarrow as pa

from wmir.data.dataset import Source
from wmir.data.questions.facts import Fact
from wmir.data.questions.generation import Question, generate_questions
from wmir.data.questions.words import STOP_WORDS, get_singular, split_words
from wmir.data.selection import AllExcludedError
from wmir.data.table_dataset import TableDataset, load_table_dataset
from wmir.data.table_source import build_tables
from wmir.data.tables import Row, read_table_rows
from wmir.data.values import normalize_name, remove_base_directory, report_read_errors
from wmir.errors import WmirError
from wmir.hashing import hash_file, hash_json
from wmir.settings import DataSettings, WebSettings
from wmir.terminal import format_count

TAGS_FILE = "tags.jsonl"

_MAX_LEMMAS = 1000
_MAX_IMAGES_PER_CONCEPT = 200
_MIN_TAGS = 2
_MAX_IMAGES_PER_SOURCE = 4
_COMPARED_TAGS = 5
_SCHEMA = pa.schema(
    [(name, pa.string()) for name in ("image", "prompt", "source", "environment")] + [("tags", pa.list_(pa.string()))]
)


@dataclass(frozen=True)
class WebData:
    """The generated `dataset`, its `images` from the easiest to the hardest, and a `note` on what was left out."""

    dataset: TableDataset
    images: list[str]
    note: str


def load_web_data(
    settings: WebSettings, clean_texts: Iterable[str], excluded_image_hashes: Collection[str], seed: int
) -> WebData:
    """`clean_texts` are the questions and answers of the clean training data, whose words select the tags."""
    try:
        tagged = load_table_dataset(_find_source(settings), DataSettings(max_skipped=1), excluded_image_hashes)
    except AllExcludedError as error:
        raise WmirError(f"every environment of {settings.root} has a validation or test image") from error
    frequencies = count_lemmas(clean_texts)
    facts_by_image, rejections = select_images(tagged.rows, frequencies)
    rejections.update(tagged.skipped["problem"])
    rows = pd.DataFrame(generate_questions(facts_by_image, settings.questions, Random(seed)), columns=Question._fields)
    rejections["no unambiguous question"] = len(facts_by_image) - rows["image"].nunique()
    reasons = [f"{reason}: {count:,}" for reason, count in rejections.items() if count]
    if tagged.excluded_environments:
        reasons.append(f"{format_count(len(tagged.excluded_environments), 'environment')} with held-out images")
    if rows.empty:
        raise WmirError(f"{settings.root} gives no question. Its images were left out for {'; '.join(reasons)}")

    environments = tagged.rows.groupby("image")["environment"].first()
    rows = rows.rename(columns={"question": "prompt"}).assign(environment=rows["image"].map(environments))
    fingerprint = hash_json([tagged.fingerprint, rows.to_json(orient="split")])

    def get_lowest_frequency(image: str) -> int:
        return min(_get_frequency(fact.name, frequencies) for fact in facts_by_image[image] if fact.is_clear)

    images = sorted(rows["image"].unique(), key=get_lowest_frequency, reverse=True)
    note = f"The web stage has {format_count(len(rows), 'question')} on {format_count(len(images), 'image')}"
    note += f" (left out for {'; '.join(reasons)})" if reasons else ""
    return WebData(replace(tagged, annotations=rows, fingerprint=fingerprint), images, note)


def count_lemmas(texts: Iterable[str]) -> dict[str, int]:
    """Return the number of occurrences of the most frequent lemmas in `texts`, other than stop words."""
    counts: Counter[str] = Counter()
    for word, count in Counter(word for text in texts for word in split_words(text)).items():
        if word not in STOP_WORDS:
            counts[get_singular(word)] += count
    return dict(counts.most_common(_MAX_LEMMAS))


def select_images(rows: pd.DataFrame, frequencies: Mapping[str, int]) -> tuple[dict[str, list[Fact]], Counter[str]]:
    """Return the facts of each image that passes the filters, and the number of the others by reason.

    A tag counts if all the words of its name are in `frequencies`. An image may have several `rows`.
    """
    tags_by_image: dict[str, list[str]] = {}
    for image, tags in zip(rows["image"], rows["tags"], strict=True):
        tags_by_image.setdefault(image, []).extend(tags)
    source_by_image = dict(zip(rows["image"], rows["source"], strict=True))

    facts_by_image, rejections = {}, Counter[str]()
    source_counts, concept_counts, seen_tags = Counter[str](), Counter[str](), set()
    for image, tags in tags_by_image.items():
        source = source_by_image[image] or image
        all_facts = list(dict.fromkeys(filter(None, map(Fact.parse_tag, tags))))
        facts = [fact for fact in all_facts if _get_frequency(fact.name, frequencies)]
        names, first_tags = {fact.name for fact in facts}, frozenset(all_facts[:_COMPARED_TAGS])
        if len(names) < _MIN_TAGS:
            rejections[f"fewer than {_MIN_TAGS} tags whose words occur in the training questions"] += 1
        elif first_tags in seen_tags:
            rejections["repeated tags"] += 1
        elif source_counts[source] >= _MAX_IMAGES_PER_SOURCE:
            rejections[f"more than {_MAX_IMAGES_PER_SOURCE} from a source"] += 1
        elif all(concept_counts[name] >= _MAX_IMAGES_PER_CONCEPT for name in names):
            rejections[f"more than {_MAX_IMAGES_PER_CONCEPT} for each tag"] += 1
        else:
            unknown_facts = [fact._replace(is_clear=False) for fact in all_facts if fact.name not in names]
            implied_facts = [Fact(name, is_clear=False) for fact in all_facts for name in fact.list_implied_names()]
            facts_by_image[image] = facts + unknown_facts + implied_facts
            seen_tags.add(first_tags)
            source_counts[source] += 1
            concept_counts.update(names)
    return facts_by_image, rejections


def _get_frequency(name: str, frequencies: Mapping[str, int]) -> int:
    return min(frequencies.get(get_singular(word), 0) for word in name.split())


def _find_source(settings: WebSettings) -> Source:
    path = Path(str(settings.root)).expanduser().absolute()
    path = path / TAGS_FILE if path.is_dir() else path
    if not path.is_file():
        raise WmirError(f"web.root must be a table of images and tags, but {path} does not exist")
    image_directory = Path(settings.images).expanduser().absolute() if settings.images else path.parent
    return Source(
        root=str(path),
        image_directory=image_directory,
        cache_key=hash_json(["tags", path.suffix, hash_file(path), str(image_directory)]),
        read_tables=partial(_read_tags, path, image_directory),
        schema=_SCHEMA,
    )


def _read_tags(path: Path, image_directory: Path) -> Iterator[pa.Table]:
    def parse_row(cells: Row) -> Row:
        image, tags = cells["image"] or "", cells["tags"] or []
        if not isinstance(image, str):
            raise ValueError("image must be a file's path")
        tags = re.split("[,;|#\n]", tags) if isinstance(tags, str) else tags
        if not isinstance(tags, list) or any(isinstance(tag, list | dict) for tag in tags):
            raise ValueError("tags must be a list of texts, or one text with commas between them")
        return {
            "image": remove_base_directory(image, image_directory.as_posix()),
            "prompt": "",
            "source": normalize_name(cells.get("source")),
            "environment": normalize_name(cells.get("environment")),
            "tags": list(map(normalize_name, tags)),
        }

    with report_read_errors(path):
        for table in build_tables(read_table_rows(path, ("image", "tags"), ("source", "environment"), {}, parse_row)):
            yield table.cast(_SCHEMA)
