"""Run directories with scripted answers, written by a real evaluation of a registered model."""

from dataclasses import replace

from wmir.answers import Answer
from wmir.boxes import EDGES
from wmir.data.benchmark import load_benchmark
from wmir.data.images import open_image
from wmir.evaluation import evaluate
from wmir.models.grounder import Grounder
from wmir.models.registry import register
from wmir.settings import DataSettings, EvaluateSettings, ModelSettings

WRONG_BOX = (0.99, 0.99, 1.0, 1.0)


def run_scripted_evaluation(root, out, select_boxes, text="an answer", data=None, **options):
    """`select_boxes(image, prompt, targets)` returns each query's boxes."""
    data = replace(data or DataSettings(), root=str(root))
    benchmark = load_benchmark(data, options.get("protocol"))
    names = {open_image(root / image).tobytes(): image for image in benchmark.queries()}
    targets = {
        query: list(map(tuple, query_rows[EDGES].to_numpy().tolist()))
        for query, query_rows in benchmark.targets.groupby(["image", "prompt"])
    }

    def answer_query(image, phrase):
        boxes = tuple(select_boxes(image, phrase, targets[image, phrase]))
        return Answer(text, boxes, (0.0,) * len(boxes))

    class Scripted(Grounder):
        def answer(self, pixels, phrases):
            return [
                [answer_query(names[image.tobytes()], phrase) for phrase in image_phrases]
                for image, image_phrases in zip(pixels, phrases, strict=True)
            ]

    register("scripted", Scripted)
    return evaluate(
        EvaluateSettings(ModelSettings(family="scripted"), data, accelerator="cpu", out=str(out), **options)
    )


def match_only(*prompts):
    """Return a `select_boxes` that is correct only for `prompts`."""
    return lambda image, prompt, targets: targets if prompt in prompts else [WRONG_BOX]
