"""A complete task and model: name an image's brightest or darkest colour channel. Run it as `wmir` is run."""

import torch
from PIL import ImageStat

from wmir.answers import Answer
from wmir.cli import main
from wmir.metrics.scorer import MetricSpec, Scorer
from wmir.models.model import Model
from wmir.models.registry import register
from wmir.tasks.registry import register_task
from wmir.tasks.table_task import TableTask

COLOURS = ["red", "green", "blue"]
PROMPTS = ["brightest", "darkest"]


class ColourScorer(Scorer):
    metric_specs = (MetricSpec("accuracy", "Accuracy", is_binary=True),)
    statistic_columns = ("accuracy",)
    group_columns = ("prompt", "colour")

    def compute_row_statistics(self, answers):
        colours = self.references["colour"]
        return [
            (index, answer.text == colours[index])
            for query, answer in answers.items()
            for index in self.row_indices[query]
        ]


class ColourTask(TableTask):
    """Its data is a CSV file with the columns `image`, `prompt` and `colour`."""

    name = "colour"
    scorer_class = ColourScorer
    target_column = "colour"


class ColourModel(Model):
    """One linear layer from the mean colour to the logits for every prompt. Untrained, it always answers red."""

    tasks = ("colour",)
    batch_budget = 16

    def __init__(self, settings, devices, protocol):
        super().__init__(settings, devices, protocol)
        layer = torch.nn.Linear(3, len(PROMPTS) * len(COLOURS), bias=False, device=self.device)
        torch.nn.init.zeros_(layer.weight)
        self.network = torch.nn.Sequential(layer, torch.nn.Unflatten(1, (len(PROMPTS), len(COLOURS))))
        self.lora_targets = {"language": "0"}

    @staticmethod
    def preprocess(image):
        mean_colour = torch.tensor(ImageStat.Stat(image).mean) / 255
        return mean_colour - mean_colour.mean()

    def answer(self, pixels, prompts):
        choices = self.network(torch.stack(pixels).to(self.device)).argmax(-1).tolist()
        return [
            [Answer(COLOURS[image_choices[PROMPTS.index(prompt)]]) for prompt in image_prompts]
            for image_choices, image_prompts in zip(choices, prompts, strict=True)
        ]

    def loss(self, pixels, targets):
        log_probabilities = self.network(torch.stack(pixels).to(self.device)).log_softmax(-1)
        losses = [
            -log_probabilities[index, PROMPTS.index(prompt), COLOURS.index(colour)]
            for index, image_targets in enumerate(targets)
            for prompt, colour in image_targets.items()
        ]
        return torch.stack(losses).mean()


register_task(ColourTask)
register("colour", ColourModel)
if __name__ == "__main__":
    main()
