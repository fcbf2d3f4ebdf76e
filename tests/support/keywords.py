"""A table of figures whose captions have words that only the image, only the title or only the document predicts."""

from random import Random

from transformers import BitImageProcessor, Dinov2Config, Dinov2Model

from tests.support.questions import COLOURS, write_noise_image, write_rows
from wmir.settings import DataSettings, ModelSettings, TrainSettings

WORDS_BY_COLOUR = {
    "red": "fire brick cherry rose blood tomato",
    "green": "grass leaf frog forest moss lime",
    "blue": "ocean sky river whale lake ice",
}
ANIMALS = ("tiger", "horse", "rabbit", "camel", "monkey", "eagle", "goat", "wolf")
NOUNS = ("chair", "window", "engine", "letter", "bridge", "guitar", "castle", "pencil", "basket", "helmet", "ladder")


def write_figures(directory, count=48):
    random, rows = Random(0), []
    for index in range(count):
        colour, animal, nouns = COLOURS[index % 3], random.choice(ANIMALS), random.sample(NOUNS, 7)
        write_noise_image(directory / f"{index}.png", index, colour)
        caption = f"The {animal} and the {nouns[0]}, with {', '.join(WORDS_BY_COLOUR[colour].split())}."
        document = f"It is a {nouns[0]}. The {nouns[0]} is number {index}.\nThere is a {', a '.join(nouns[1:])}."
        rows.append({"image": f"{index}.png", "caption": caption, "title": f"The {animal}s", "document": document})
    return write_rows(directory / "figures.jsonl", rows)


def build_train_settings(root, output_directory, family, **options):
    model = ModelSettings(family=family, precision="fp32", **options)
    return TrainSettings(model, DataSettings(str(root)), accelerator="cpu", out=str(output_directory), task="keywords")


def save_dinov2(directory):
    config = Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=42)
    Dinov2Model(config).save_pretrained(directory)
    BitImageProcessor().save_pretrained(directory)
    return directory
