"""A stand-in for a Kosmos-2 that is never wrong. It shows the grid's ceiling, and is no model's accuracy."""

from wmir.answers import Answer
from wmir.boxes import compute_area, convert_to_window
from wmir.models.grounder import Grounder
from wmir.models.kosmos2.codec import convert_box_to_cells, convert_cells_to_box
from wmir.tasks.grounding.windows import FULL_IMAGE


class Scene:
    """Stands in for an image: a size, each phrase's objects, and the window that is left after cropping."""

    def __init__(self, size, objects, window=FULL_IMAGE):
        self.size, self.objects, self.window = size, objects, window

    def crop(self, pixels):
        window = tuple(edge / length for edge, length in zip(pixels, self.size * 2, strict=True))
        return Scene((pixels[2] - pixels[0], pixels[3] - pixels[1]), self.objects, window)

    def get_visible_boxes(self, phrase):
        parts = (convert_to_window(box, self.window) for box in self.objects.get(phrase, []))
        return [part for part in parts if compute_area(part)]


class GridCeiling(Grounder):
    """Sees only its crop's part of each object, and answers with the cells that overlap that best."""

    preprocess = staticmethod(lambda scene: scene)

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.crop_queries = []

    def answer(self, pixels, phrases):
        self.crop_queries += [
            (scene.window, list(image_phrases)) for scene, image_phrases in zip(pixels, phrases, strict=True)
        ]
        return [
            [self._answer_phrase(scene, phrase) for phrase in image_phrases]
            for scene, image_phrases in zip(pixels, phrases, strict=True)
        ]

    def _answer_phrase(self, scene, phrase):
        boxes = tuple(convert_cells_to_box(*convert_box_to_cells(part)) for part in scene.get_visible_boxes(phrase))
        return Answer(phrase, boxes, (0.0,) * len(boxes))
