"""The shared decoder against transformers."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tts_audit import Sampler, decode, llama_layers


@pytest.fixture(scope="module", params=["llama", "qwen2", "qwen3"])
def model(request):
    from transformers import AutoConfig, AutoModel

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "head_dim": 4}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    torch.manual_seed(0)
    config = AutoConfig.for_model(
        request.param, **sizes, **heads, vocab_size=8, initializer_range=0.3
    )
    return AutoModel.from_config(config).eval()


@given(st.lists(st.tuples(st.integers(1, 6), st.sampled_from([1, 2, 5, 60])), max_size=6))
@torch.inference_mode()
def test_batched_decode_equals_full_pass_per_row(model, rows):
    inputs = torch.randn(len(rows), 60, 16, generator=torch.Generator().manual_seed(0))
    prefixes = {n: torch.randn(n, 16, generator=torch.Generator().manual_seed(n)) for n, _ in rows}
    states = [[] for _ in rows]

    def select_inputs(active_rows, last_states):
        for row, state in zip(active_rows, last_states, strict=True):
            states[row].append(state)
        return inputs[active_rows, len(states[active_rows[0]]) - 1], [
            len(states[r]) < rows[r][1] for r in active_rows
        ]

    decode(llama_layers(model), [prefixes[length] for length, _ in rows], select_inputs)
    for (length, steps), row_inputs, actual in zip(rows, inputs, states, strict=True):
        expected = model(
            inputs_embeds=torch.cat([prefixes[length], row_inputs[: steps - 1]])[None]
        )[0]
        torch.testing.assert_close(
            torch.stack(actual), expected[0, length - 1 :], atol=1e-4, rtol=0
        )


@given(
    st.floats(0.2, 2), st.integers(0, 60), st.floats(0.05, 1), st.floats(1, 5), st.integers(0, 999)
)
def test_sampler_equals_transformers(temperature, top_k, top_p, penalty, seed):
    from transformers import generation

    logits = 2 * torch.randn(3, 50, generator=torch.Generator().manual_seed(seed))
    history = logits.topk(5).indices[:, ::2]
    scores = generation.LogitsProcessorList(
        [
            generation.RepetitionPenaltyLogitsProcessor(penalty),
            generation.TemperatureLogitsWarper(temperature),
            generation.TopKLogitsWarper(top_k or 50),
            generation.TopPLogitsWarper(top_p),
        ]
    )(history, logits.clone())

    def make_generators():
        return [torch.Generator().manual_seed(seed + row) for row in range(3)]

    pairs = zip(scores.softmax(-1), make_generators(), strict=True)
    expected = [
        probabilities.multinomial(1, generator=generator).item()
        for probabilities, generator in pairs
    ]
    seen = torch.zeros(3, 50, dtype=torch.bool).scatter(1, history, True)
    sampler = Sampler(temperature, top_k, top_p, penalty)
    assert sampler.draw(logits, make_generators(), seen).tolist() == expected
