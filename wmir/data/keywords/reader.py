"""Reader for a table of images with captions, and optionally with documents and titles."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from scipy.cluster.hierarchy import DisjointSet

from wmir.data.dataset import Source
from wmir.data.keywords.documents import CaptionRemover, fold_words, format_prompt, remove_markup, split_prompt
from wmir.data.keywords.words import list_keywords
from wmir.data.leakage import CONTENT_HASH
from wmir.data.table_dataset import TableDataset
from wmir.data.table_source import create_table_source
from wmir.data.tables import Row
from wmir.data.values import normalize_image_path
from wmir.hashing import hash_json
from wmir.settings import DataSettings
from wmir.terminal import format_count

MAX_DOCUMENT_LENGTH = 200_000  # characters

_MIN_SHARED_WORDS = 5  # a shorter document, such as "none", does not identify a group of images


@dataclass(frozen=True, kw_only=True)
class KeywordDataset(TableDataset):
    """A row also has its `caption`, and that caption's `keywords` with spaces between them."""

    group_noun = "document"


def find_keyword_source(settings: DataSettings, path: Path) -> Source:
    return create_table_source(path, settings, ("image", "caption"), ("document", "title"), _build_rows)


def describe_missing_documents(prompts: Collection[str]) -> str:
    """Return a note for the user if some of the rows' `prompts` have no document, else ""."""
    count = sum(not split_prompt(prompt)[1] for prompt in prompts)
    hint = "; --data.columns document=NAME reads another column" if count == len(prompts) else ""
    return f"{count:,} of {format_count(len(prompts), 'row')} without a document{hint}" if count else ""


def _build_rows(table_rows: Iterator[Row]) -> Iterator[Row]:
    text_columns = ("caption", "document", "title")
    rows = [
        row | {name: remove_markup(row[name]) for name in text_columns} | {"original_caption": row["caption"]}
        for row in table_rows
    ]
    remover = CaptionRemover(row["caption"] for row in rows)
    documents = [remover.remove_captions(row["document"], row["caption"]) for row in rows]
    for row, document, environment in zip(rows, documents, _group_rows(rows, documents), strict=True):
        keywords, problem = list_keywords(row["caption"]), row["problem"]
        if not keywords:
            problem = "caption has no noun, verb or adjective" if row["caption"] else "caption is empty"
        elif len(document) > MAX_DOCUMENT_LENGTH:
            document, problem = "", f"document has more than {MAX_DOCUMENT_LENGTH:,} characters"
        yield {
            "image": row["image"],
            "prompt": format_prompt(remover.remove_captions(row["title"], row["caption"]), document),
            "caption": " ".join(row["original_caption"].split()),
            "keywords": " ".join(keywords),
            CONTENT_HASH: _hash_document(row["document"]),
            "environment": environment,
            "split": row["split"],
            "problem": problem,
        }


def _hash_document(document: str) -> str:
    words = fold_words(document)
    return hash_json(words)[:16] if len(words) >= _MIN_SHARED_WORDS else ""


def _group_rows(rows: Sequence[Row], documents: Sequence[str]) -> list[str]:
    """Return each row's environment, which joins all rows that share an environment, an image or a document.

    `documents` are those of the rows without captions. Raise `ValueError` if a group is in more than one split.
    """
    groups = DisjointSet(range(len(rows)))
    first_indices: dict[Hashable, int] = {}
    images = [normalize_image_path(row["image"])[0] for row in rows]
    for index, (row, document) in enumerate(zip(rows, documents, strict=True)):
        keys = [("environment", row["environment"]), ("image", row["image"] and images[index])]
        keys += [("document", _hash_document(text)) for text in (row["document"], document)]
        for column, value in keys:
            first_index = first_indices.setdefault((column, value), index) if value else index
            if rows[first_index]["split"] != row["split"]:
                raise ValueError(
                    f"the rows of {rows[first_index]['image']} and {row['image']} have the same {column}, "
                    "but are in different splits"
                )
            groups.merge(first_index, index)
    names: dict[int, str] = {}
    for indices in groups.subsets():
        names |= dict.fromkeys(indices, min(rows[index]["environment"] or images[index] for index in indices))
    return [names[index] for index in range(len(rows))]
