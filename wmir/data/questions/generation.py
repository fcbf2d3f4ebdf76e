"""Generating questions with balanced answers from the facts of a set of images."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from random import Random
from typing import NamedTuple

from wmir.data.questions.templates import TEMPLATES, Facts

_MAX_COMPARED_IMAGES = 24


class Question(NamedTuple):
    image: str
    question: str
    answer: str
    type: str


def generate_questions(
    facts_by_image: Mapping[str, Facts], count_per_image: float, random: Random
) -> Iterator[Question]:
    """Yield about `count_per_image` questions per image, equally many of each type where the facts allow.

    A question always comes in a group of two or more images whose answers all differ. Its text alone therefore gives
    the right answer at most half of the time.
    """
    images = list(facts_by_image)
    images_by_name = defaultdict(list)
    for image, facts in facts_by_image.items():
        for name in dict.fromkeys(fact.name for fact in facts):
            images_by_name[name].append(image)
    candidates = [
        (template, arguments, image)
        for image, facts in facts_by_image.items()
        for template in TEMPLATES
        for arguments in template.list_arguments(facts)
        if template.compute_answer(facts, arguments)
    ]
    random.shuffle(candidates)
    type_count = len({template.type for template, _, _ in candidates})
    counts_by_type: Counter[str] = Counter()
    used_keys = set()

    for template, arguments, image in candidates:
        key = template.run_program, arguments
        if counts_by_type[template.type] >= count_per_image * len(images) / type_count or (key, image) in used_keys:
            continue
        pools = images_by_name[arguments[0]], images
        compared = [other for pool in pools for other in random.sample(pool, min(len(pool), _MAX_COMPARED_IMAGES))]
        random.shuffle(compared)
        image_by_answer: dict[str, str] = {}
        for other in (image, *compared):
            if (key, other) not in used_keys and (answer := template.compute_answer(facts_by_image[other], arguments)):
                image_by_answer.setdefault(answer, other)
        if len(image_by_answer) < 2:
            continue
        text = template.format_question(random.randrange(len(template.texts)), arguments)
        for answer, other in image_by_answer.items():
            used_keys.add((key, other))
            counts_by_type[template.type] += 1
            yield Question(other, text, answer, template.type)
