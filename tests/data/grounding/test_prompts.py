import pytest

from tests.support.homes import create_object, create_view, write_home
from wmir.data.benchmark import load_benchmark
from wmir.errors import WmirError
from wmir.settings import DataSettings


@pytest.fixture
def load_room(tmp_path):
    """Loads objects 0 to 6: a desk with two mugs, a shelf with a mug, a mug on the floor, a glass without words."""

    def create_object_at(asset_type, x, words=(), children=()):
        return create_object(asset_type, [create_view(1, (x, 0, x + 9, 9))], words, children)

    desk = create_object_at(
        "Desk", 0, ["desk"], [create_object_at("Mug", 10, ["mug", "cup"]), create_object_at("Mug", 20, ["mug"])]
    )
    shelf = create_object_at("Shelf", 30, ["shelf", "cup"], [create_object_at("Mug", 40, ["tea_cup"])])
    write_home(tmp_path, 1, [desk, shelf, create_object_at("Mug", 50, ["mug"]), create_object_at("WineGlass", 60)])

    def load_dataset(**options):
        return load_benchmark(DataSettings(root=str(tmp_path), **options))

    return load_dataset


def get_objects_by_prompt(benchmark):
    return benchmark.query_targets.groupby("prompt")["object"].agg(list).to_dict()


def test_entity_prompt_denotes_all_objects_of_its_type(load_room):
    benchmark = load_room()
    assert get_objects_by_prompt(benchmark) == {"Desk": [0], "Mug": [1, 2, 4, 5], "Shelf": [3], "Wine Glass": [6]}
    assert list(benchmark.queries().values()) == [{"Desk": 1, "Mug": 4, "Shelf": 1, "Wine Glass": 1}]


def test_parent_prompt_narrows_targets_but_fallback_does_not(load_room):
    benchmark = load_room(prompt="parent", entities="mug")
    assert benchmark.rows["prompt"].tolist() == ["Mug on the Desk", "Mug on the Desk", "Mug on the Shelf", "Mug"]
    assert get_objects_by_prompt(benchmark) == {"Mug on the Desk": [1, 2], "Mug on the Shelf": [4], "Mug": [1, 2, 4, 5]}


def test_lexical_prompt_denotes_all_objects_with_that_word(load_room):
    benchmark = load_room(prompt="lexical", words="all")
    assert benchmark.rows["prompt"].tolist() == [
        "desk",
        "mug",
        "cup",
        "mug",
        "shelf",
        "cup",
        "tea cup",
        "mug",
        "Wine Glass",
    ]
    assert get_objects_by_prompt(benchmark)["cup"] == [1, 3]
    assert get_objects_by_prompt(benchmark)["mug"] == [1, 2, 5]


def test_filters_and_limit_do_not_change_query_targets(load_room):
    assert get_objects_by_prompt(load_room(children=False))["Mug"] == [1, 2, 4, 5]
    assert get_objects_by_prompt(load_room(entities="Mug", limit=1, sample_by="row")) == {"Mug": [1, 2, 4, 5]}
    assert len(load_room(limit=1).annotations) == 7


def test_word_selection_is_seeded(homes):
    def load_words(**options):
        rows = load_benchmark(DataSettings(root=str(homes), prompt="lexical", **options)).rows
        return rows.set_index(["image", "x1", "y1", "entity"])["word"]

    assert len(load_words()) == len(load_benchmark(DataSettings(root=str(homes))).rows)
    assert set(load_words()) == {"table", "mug", "cup", "coffee cup", "chair", "seat"}
    assert load_words().equals(load_words())
    assert not load_words().equals(load_words(seed=1))
    assert set(load_words(limit=20).items()) <= set(load_words().items())


def test_custom_template_and_fallback_are_formatted(load_room):
    rows = load_room(prompt="there is a {word} on the {parent}", fallback="a {{lone}} {word}", words="all").rows
    assert rows["prompt"].tolist()[:3] == ["a {lone} desk", "there is a mug on the Desk", "there is a cup on the Desk"]
    assert rows["prompt"].iloc[-1] == "Wine Glass"


@pytest.mark.parametrize(
    "prompt", ["entities", "{parent}", "{entity", "{entity.__class__}", "{entity!r}", "{} {entity}"]
)
def test_invalid_template_raises(load_room, prompt):
    with pytest.raises(WmirError, match=r"data\.prompt"):
        load_room(prompt=prompt)


@pytest.mark.parametrize("prompt", ["parent", "lexical"])
def test_template_field_missing_from_all_objects_raises(tmp_path, prompt):
    write_home(tmp_path, 1, [create_object("Mug", [create_view(1, (1, 1, 2, 2))])])
    with pytest.raises(WmirError, match="no object in this data"):
        load_benchmark(DataSettings(root=str(tmp_path), prompt=prompt))
