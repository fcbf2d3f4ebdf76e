import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import scaled_dot_product_attention

from wmir.models.language.packing import PREFIX, PackedAttention

# Per image, each query's prompt length and number of decoding steps.
IMAGES = st.lists(st.lists(st.tuples(st.integers(1, 4), st.integers(0, 4)), max_size=4), min_size=1, max_size=3)


@given(IMAGES, st.integers(1, 3), st.integers(0, 3))
def test_packed_attention_equals_per_query_attention(images, prefix_length, spare_capacity):
    queries = [(image, *query) for image, image_queries in enumerate(images) for query in image_queries]
    steps = [[(image, PREFIX) for image in range(len(images)) for _ in range(prefix_length)]]
    steps[0] += [(image, index) for index, (image, length, _) in enumerate(queries) for _ in range(length)]
    steps += [
        [(image, index) for index, (image, _, step_count) in enumerate(queries) if step_count > step]
        for step in range(4)
    ]

    torch.manual_seed(0)
    attend, token_keys, inputs, outputs = PackedAttention(len(images), spare_capacity), [], [], []
    for step in filter(None, steps):
        attend.start_step(*torch.tensor(step).T)
        token_keys += step
        inputs.append(torch.randn(3, len(step), 2, 4))
        attend(1, *torch.randn_like(inputs[-1]))  # another layer, with a separate cache
        outputs.append(attend(0, *inputs[-1]))
    inputs, outputs = torch.cat(inputs, dim=1), torch.cat(outputs)

    for image, query_index in set(token_keys):
        positions = [
            position
            for position, token_key in enumerate(token_keys)
            if token_key in ((image, PREFIX), (image, query_index))
        ]
        expected = scaled_dot_product_attention(*inputs[:, positions].transpose(1, 2), is_causal=True)
        torch.testing.assert_close(outputs[positions], expected.transpose(0, 1).flatten(1))
