"""The packed, cached and mixed passes, held to the stock model with the same mask."""

import pytest
import torch
from transformers import AutoModel

from qtuning.models.families import ARCHITECTURES
from qtuning.models.shared_layers import HIDDEN, caching_shared_layers
from qtuning.models.tokens.text import Text
from qtuning.prompts.prompt import Prompt
from qtuning.readouts.encoder.classifier import Classifier
from tests.learners import MODELS, tiny_backbone

ENCODERS = [model for model in MODELS if ARCHITECTURES[model[0]] == "encoder"]
TEXTS = [Text([2, 9, 3], [0, 0, 0], 0), Text([2, 20, 21, 3, 30, 31, 3], [0, 0, 0, 0, 1, 1, 1], 0)]


@pytest.fixture(params=ENCODERS, ids="-".join)
def encoder(request):
    torch.manual_seed(0)
    return tiny_backbone(*request.param)


def tokens_run(encoder, monkeypatch):
    """For each pass through some layers, the first of them and the number of tokens."""
    passes, run = [], encoder.run_layers

    def counted(plan, layers, states, positions):
        if layers:
            passes.append((layers[0], states.shape[1]))
        return run(plan, layers, states, positions)

    monkeypatch.setattr(encoder, "run_layers", counted)
    return passes


def random_prompt(encoder, rows, late=False):
    shapes = [(rows, encoder.width), (encoder.layers, encoder.heads, rows), (encoder.layers, rows, encoder.width)]
    parts = [torch.randn(shape, requires_grad=True) for shape in shapes]
    if late:
        parts[1].data[0] = HIDDEN
    return Prompt(*parts[: 3 if encoder.attention == "isolated" else 2])


def load_stock(encoder):
    return AutoModel.from_pretrained(encoder.pin.id, attn_implementation="eager").eval()


def types_of(stock, types):
    return {"token_type_ids": torch.tensor([types])} if stock.config.model_type == "bert" else {}


def pool(stock, output, rows):
    layers = output.hidden_states[1:]
    if stock.config.model_type == "modernbert":
        layers = [*map(stock.final_norm, layers[:-1]), output.last_hidden_state]
    return torch.nn.functional.normalize(torch.cat(layers)[:, rows:].mean(dim=1), dim=-1)


def stock_pooled(encoder, prompt, text):
    """One unpadded [prompt, text] sequence, with a mask that is written out by hand for each layer."""
    stock, rows, size = load_stock(encoder), len(prompt), len(prompt) + len(text.ids)
    kind = stock.config.model_type

    def before_layer(layer):
        def change(_module, args, kwargs):
            mask, states = torch.zeros(1, encoder.heads, size, size), args[0].clone()
            mask[0, :, rows:, :rows] = prompt.attention_bias[layer][:, None]
            if encoder.attention == "isolated":
                mask[0, :, :rows, rows:] = -torch.inf
                states[0, :rows] += prompt.depth[layer]
            if kind == "modernbert":
                if (window := kwargs["attention_mask"]) is not None:
                    mask[..., rows:, rows:] += window[..., rows:, rows:]
                return (states,), kwargs | {"attention_mask": mask}
            if kind == "mpnet":
                return (states, mask, torch.nn.functional.pad(args[2][..., rows:, rows:], (rows, 0, rows, 0))), kwargs
            return (states, mask, *args[2:]), kwargs

        return change

    layers = stock.layers if kind == "modernbert" else (getattr(stock, "transformer", None) or stock.encoder).layer
    for layer, module in enumerate(layers):
        module.register_forward_pre_hook(before_layer(layer), with_kwargs=True)
    embeddings = torch.cat([prompt.tokens, stock.get_input_embeddings()(torch.tensor(text.ids))])
    output = stock(
        inputs_embeds=embeddings[None],
        position_ids=torch.tensor([[0] * rows + list(range(len(text.ids)))]) + encoder.first_position,
        output_hidden_states=True,
        **types_of(stock, [0] * rows + text.types),
    )
    return pool(stock, output, rows)


@pytest.mark.parametrize("late", [False, True])
def test_training_has_the_stock_models_states_and_gradients(encoder, late):
    prompt = random_prompt(encoder, 5, late)
    ours = encoder.pooled([prompt] * 2, TEXTS)
    stock = torch.stack([stock_pooled(encoder, prompt, text) for text in TEXTS])
    torch.testing.assert_close(ours, stock)
    direction = torch.randn_like(ours)
    parts = [part for part in vars(prompt).values() if part is not None]
    gradients = torch.autograd.grad(ours, parts, direction)
    torch.testing.assert_close(gradients, torch.autograd.grad(stock, parts, direction))
    assert all(gradient.abs().max() > 1e-4 for gradient in gradients)


@pytest.mark.parametrize("late", [False, True], ids=["beside an early one", "both late"])
def test_prepared_prompts_of_different_lengths_give_the_stock_models_states(encoder, late):
    prompts = [random_prompt(encoder, 6, late=True), random_prompt(encoder, 2, late)]
    stock = torch.stack([stock_pooled(encoder, prompt, text) for prompt, text in zip(prompts, TEXTS, strict=True)])
    torch.testing.assert_close(encoder.pooled([encoder.prepare(prompt) for prompt in prompts], TEXTS), stock)


@pytest.mark.parametrize("rows", [2, 9], ids=["shorter than the text", "longer"])
def test_one_prepared_prompt_gives_the_stock_models_states(encoder, rows):
    prompt = random_prompt(encoder, rows)
    stock = torch.stack([stock_pooled(encoder, prompt, text) for text in TEXTS])
    torch.testing.assert_close(encoder.pooled([encoder.prepare(prompt)] * 2, TEXTS), stock)


@pytest.mark.parametrize("rows", [0, 200])
def test_closed_gates_give_the_bare_model_whatever_the_prompts_length(encoder, rows):
    prompt = Prompt(torch.randn(rows, encoder.width), torch.full((encoder.layers, encoder.heads, rows), -50.0))
    stock, text = load_stock(encoder), TEXTS[1]
    bare = stock(torch.tensor([text.ids]), output_hidden_states=True, **types_of(stock, text.types))
    torch.testing.assert_close(encoder.pooled([encoder.prepare(prompt)], [text])[0], pool(stock, bare, 0))


def test_rows_of_different_tasks_share_one_forward_pass(encoder, monkeypatch):
    head = {"weight": torch.zeros(2, encoder.width), "bias": torch.zeros(2), "layer_weights": torch.ones(1, 1)}
    heads = [Classifier.load(encoder, {"labels": ["a", "b"], "max_tokens": 16}, head) for _ in range(2)]
    rows = [(heads[n], encoder.prepare(random_prompt(encoder, 2 + 5 * n)), TEXTS[0]) for n in (0, 1)]
    passes = tokens_run(encoder, monkeypatch)
    assert len(encoder.answer(rows)) == 2
    assert len(passes) == 1


def test_the_shared_layers_run_once_for_all_tasks_and_within_a_cache_for_all_passes(monkeypatch):
    encoder = tiny_backbone()
    prompts = [encoder.prepare(random_prompt(encoder, 3, late=True)) for _ in range(10)]
    alone = torch.cat([encoder.pooled([prompt], TEXTS[1:]) for prompt in prompts])
    passes = tokens_run(encoder, monkeypatch)
    with caching_shared_layers():
        for _ in range(2):
            torch.testing.assert_close(encoder.pooled(prompts, TEXTS[1:] * 10), alone)
    encoder.pooled(prompts[:1], TEXTS[1:])
    assert passes == [(0, 7), (1, 70), (1, 70), (0, 7), (1, 7)]


@pytest.mark.parametrize("rows", [5, 64, 77])
def test_a_linear_layer_gives_torch_s_values_and_gradients_for_any_number_of_rows(rows):
    layer = tiny_backbone().blocks[0].intermediate.dense
    states, direction = torch.randn(1, rows, 32, requires_grad=True), torch.randn(1, rows, 64)
    found, expected = layer(states), torch.nn.functional.linear(states, layer.weight, layer.bias)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(one, states, direction) for one in (found, expected)))


def test_spans_get_the_mean_states_of_their_tokens(encoder):
    prompt, text = encoder.prepare(random_prompt(encoder, 3, late=True)), TEXTS[1]
    whole, (first, second) = encoder.read([prompt] * 2, [text, text._replace(spans=((0, 2), (2, 7)))])
    torch.testing.assert_close(torch.nn.functional.normalize(2 * first + 5 * second, dim=1), whole)
