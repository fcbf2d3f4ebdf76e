"""The task `keywords`: rank words for an image, given the text around it. Its hidden caption is the answer."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from wmir.answers import Answer
from wmir.data.dataset import Source
from wmir.data.images import open_image
from wmir.data.keywords.documents import format_prompt, remove_markup
from wmir.data.keywords.reader import (
    MAX_DOCUMENT_LENGTH,
    KeywordDataset,
    describe_missing_documents,
    find_keyword_source,
)
from wmir.data.table_source import format_cell
from wmir.data.training_set import TrainingSet
from wmir.errors import WmirError
from wmir.metrics.keywords import KeywordScorer, split_keywords
from wmir.settings import AskSettings, DataSettings, FitSettings, Zoom
from wmir.tasks.table_task import TableTask

_EXTRA_MODULES = ("textblob", "simplemma", "cv2", "sklearn", "lightgbm")


class KeywordsTask(TableTask[str]):
    """A target is the keywords of a caption, with spaces between them."""

    name = "keywords"
    scorer_class = KeywordScorer
    dataset_class = KeywordDataset
    target_column = "keywords"
    allows_several_targets = True
    options = ("data.columns",)

    def find_source(self, settings: DataSettings, path: Path) -> Source:
        _require_extra()
        return find_keyword_source(settings, path)

    def load_training_set(self, data: DataSettings, fit: FitSettings, zoom: Zoom | None) -> TrainingSet[str]:
        training_set = super().load_training_set(data, fit, zoom)
        if note := describe_missing_documents(training_set.datasets[0].rows["prompt"]):
            training_set.notes = [f"Training has {note}"]
        return training_set

    def read_example(self, settings: AskSettings) -> tuple[Any, str]:
        _require_extra()
        if len(settings.images) != 1:
            raise WmirError("the task keywords takes one image; a --text with spaces goes in quotes")
        title, document = (format_cell(remove_markup(text), "text") for text in (settings.title, settings.text))
        if len(document) > MAX_DOCUMENT_LENGTH:
            raise WmirError(f"--text has more than {MAX_DOCUMENT_LENGTH:,} characters")
        return open_image(Path(settings.images[0]).expanduser()), format_prompt(title, document)

    def describe_answer(self, answer: Answer) -> dict[str, Any]:
        return {"keywords": split_keywords(answer.text)}


def _require_extra() -> None:
    if not all(map(find_spec, _EXTRA_MODULES)):
        raise WmirError(
            "the task keywords needs an optional extra. In wmir's checkout, run `pip install '.[keywords]'`"
        )
