import copy
import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint
from torch.utils.data import TensorDataset, default_collate

from reticent.dp import Trainer
from reticent.dp.batches import Loader
from reticent.dp.clipping import clipper as clipper_module
from reticent.dp.clipping.clipper import Clipper
from reticent.dp.clipping.gradients import OuterProducts
from reticent.dp.clipping.vectorized import vectorized_gradients
from reticent.errors import InputError

CPU = torch.device("cpu")


class Net(nn.Module):
    """A module from a forward function and its layers."""

    def __init__(self, forward, **layers):
        super().__init__()
        self.run = forward
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, x):
        return self.run(self, x)


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return x * weight

    @staticmethod
    def backward(ctx, gradient):
        x, weight = ctx.saved_tensors
        return gradient * weight, (gradient * x).sum_to_size(weight.shape)


def dense(**options):
    return nn.Linear(6, 6, **options)


def tokens(x):
    return (x.abs() * 3).long().clamp(max=5)


def tied_head():
    net = Net(lambda m, x: m.head(m.embed(tokens(x))), embed=nn.Embedding(6, 6), head=dense())
    net.head.weight = net.embed.weight
    return net


def tied_layers():
    net = nn.Sequential(dense(), nn.Tanh(), dense())
    net[2].weight = net[0].weight
    return net


def partly_frozen():
    net = nn.Sequential(dense(), nn.Tanh(), dense())
    net[0].weight.requires_grad_(False)
    net[2].bias.requires_grad_(False)
    return net


def view_made_in_advance():
    layer = dense()
    row = layer.weight[0]
    return Net(lambda m, x: m.a(x) + row, a=layer)


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x) + self.weight.sum()


# Inputs are [batch, 3, 6].
VECTORIZED = {
    "mlp": lambda: nn.Sequential(nn.Flatten(), nn.Linear(18, 5), nn.ReLU(True), nn.Linear(5, 2)),
    "sequence": lambda: nn.Sequential(dense(), nn.ReLU(True), dense(bias=False)),
    "long sequence": lambda: Net(lambda m, x: m.a(x.reshape(-1, 9, 2)), a=nn.Linear(2, 2)),
    "batch second": lambda: Net(lambda m, x: m.a(x.transpose(0, 1)).transpose(0, 1), a=dense()),
    "rows flattened": lambda: Net(lambda m, x: m.a(x.flatten(0, 1)).view(x.shape), a=dense()),
    "reused layer": lambda: Net(lambda m, x: m.a(m.a(x).tanh()), a=dense()),
    "tied layers": tied_layers,
    "tied head": tied_head,
    "weight used outside": lambda: Net(lambda m, x: m.a(x) @ m.a.weight, a=dense()),
    "weight by keyword": lambda: Net(
        lambda m, x: functional.linear(x, weight=m.a.weight), a=dense()
    ),
    "weight as input": lambda: Net(lambda m, x: x @ m.a(m.a.weight), a=dense()),
    "subclass": lambda: Doubled(6, 6),
    "weight norm": lambda: nn.utils.parametrizations.weight_norm(dense()),
    "input shared by the batch": lambda: Net(lambda m, x: x * m.a(torch.ones(3, 6)), a=dense()),
    "scalar": lambda: Net(lambda m, x: x * m.s, s=nn.Parameter(torch.tensor(2.0))),
    "unused layer": lambda: Net(lambda m, x: (m.b(x), m.a(x))[1], a=dense(), b=dense(), c=dense()),
    "partly frozen": partly_frozen,
    "convolution and norms": lambda: nn.Sequential(
        nn.Conv1d(3, 4, 3, padding=1), nn.GroupNorm(2, 4), dense(), nn.LayerNorm(6)
    ),
}
ANY_PATH = {
    "attention": lambda: nn.TransformerEncoderLayer(6, 2, 8, dropout=0.0, batch_first=True),
    "lstm": lambda: Net(lambda m, x: m.a(x)[0], a=nn.LSTM(6, 4, batch_first=True)),
    "sparse": lambda: Net(lambda m, x: m.a(tokens(x)), a=nn.Embedding(6, 2, sparse=True)),
    "branch on data": lambda: Net(
        lambda m, x: (m.a if x.sum() > 0 else m.b)(x), a=dense(), b=dense()
    ),
    "own autograd": lambda: Net(lambda m, x: Scale.apply(m.a(x), m.a.bias), a=dense()),
    "own vmap": lambda: Net(lambda m, x: torch.vmap(m.a, 1, 1)(x), a=dense()),
    "checkpointed": lambda: Net(
        lambda m, x: checkpoint(lambda y: m.a(m.a(y).tanh()), x, use_reentrant=False), a=dense()
    ),
    "view made in advance": view_made_in_advance,
}


def squares(model, batch):
    return (model(batch[0]) - 0.5).square().flatten(1).mean(dim=1)


def trained(model):
    return [p for p in model.parameters() if p.requires_grad]


def brute_force(model, examples, loss, collate=default_collate):
    gradients = []
    for example in examples:
        model.zero_grad()
        loss(model, collate([example])).sum().backward()
        pieces = [torch.zeros_like(p) if p.grad is None else p.grad for p in trained(model)]
        gradients.append(torch.cat([piece.to_dense().flatten() for piece in pieces]))
    return torch.stack(gradients)


def clip_and_sum(gradients, clip):
    return (gradients * (clip / gradients.norm(dim=1, keepdim=True)).clamp(max=1)).sum(dim=0)


def clipped_sum(clipper, dataset, collate=None):
    stacks = Loader(dataset, collate, CPU).apart(np.arange(len(dataset)))
    return torch.cat([total.flatten() for total in clipper.clipped_sum(stacks)])


def one_step(model, loss=squares, data=None):
    data = TensorDataset(torch.randn(8, 3, 6)) if data is None else data
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    Trainer(
        model, optimizer, data, loss, epsilon=1, epochs=1, batch_size=8, sampling="fixed"
    ).step()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("name", VECTORIZED | ANY_PATH)
@pytest.mark.parametrize("size", [1, 3, 7])
def test_clipped_sum_is_that_of_brute_force(name, size):
    model = (VECTORIZED | ANY_PATH)[name]()
    data = TensorDataset(torch.randn(size, 3, 6))
    gradients = brute_force(model, data, squares)
    clip = float(gradients.norm(dim=1).median()) * 0.9
    clipper = Clipper(model, trained(model), squares, clip)
    expected = clip_and_sum(gradients, clip)
    torch.testing.assert_close(clipped_sum(clipper, data), expected, rtol=1e-4, atol=1e-5)
    assert clipper.vectorized or name in ANY_PATH


def test_linear_layers_take_one_pass_and_form_no_per_example_weights():
    model, calls = VECTORIZED["mlp"](), []
    (stack,) = Loader(TensorDataset(torch.randn(9, 3, 6)), None, CPU).apart(np.arange(9))
    _, gradients = vectorized_gradients(
        lambda batch: calls.append(1) or squares(model, batch), trained(model), stack
    )
    assert len(calls) == 1
    assert isinstance(gradients[0], OuterProducts)
    assert isinstance(gradients[2], OuterProducts)


def test_large_stacks_are_cut_to_fit_memory(monkeypatch):
    monkeypatch.setattr(clipper_module, "EXPLICIT_VALUES", 100)
    model, data = tied_head(), TensorDataset(torch.randn(7, 3, 6))
    found = clipped_sum(Clipper(model, trained(model), squares, 0.1), data)
    torch.testing.assert_close(found, clip_and_sum(brute_force(model, data, squares), 0.1))


@pytest.mark.parametrize("with_text", [False, True])
def test_examples_of_different_shapes_are_collated_one_by_one(with_text):
    data = [torch.randn(length, 6) for length in (2, 5, 2, 3, 5)]

    def collate(examples):
        extra = {"note": "text"} if with_text else {}
        return {"x": pad_sequence(examples, batch_first=True)} | extra

    def loss(model, batch):
        return squares(model, [batch["x"]])

    model = dense()
    found = clipped_sum(Clipper(model, trained(model), loss, 0.3), data, collate)
    torch.testing.assert_close(found, clip_and_sum(brute_force(model, data, loss, collate), 0.3))


@pytest.mark.parametrize("name", ["mlp", "reused layer", "convolution and norms", "own autograd"])
@pytest.mark.parametrize("poison", [math.nan, math.inf, 1e38])
def test_an_example_that_is_not_finite_counts_as_zero(name, poison):
    model, rows = (VECTORIZED | ANY_PATH)[name](), torch.randn(5, 3, 6)
    expected = clip_and_sum(brute_force(model, TensorDataset(rows[1:]), squares), 0.2)
    rows[0] = poison

    def loss(model, batch):
        return squares(model, batch) * batch[0].abs().amax(dim=(1, 2)).clamp(min=10).square() / 100

    clipper = Clipper(model, trained(model), loss, 0.2)
    torch.testing.assert_close(clipped_sum(clipper, TensorDataset(rows)), expected)
    assert not clipped_sum(clipper, TensorDataset(rows[:1])).any()


def test_huge_terms_that_cancel_cannot_hide_a_large_gradient():
    model = dense(bias=False)
    clipper = Clipper(model, trained(model), lambda m, b: m(b[0]).sum(dim=(1, 2)), 1.0)
    for _ in range(20):
        huge = 1e6 * torch.randn(6)
        example = torch.stack([huge, 30 * torch.randn(6) - huge])[None]
        assert clipped_sum(clipper, TensorDataset(example)).norm() <= 1.001


def test_half_precision_is_clipped_and_summed_in_single():
    model = dense().bfloat16()
    data = TensorDataset(10 * torch.randn(1, 3, 6).bfloat16().expand(600, 3, 6))
    total = clipped_sum(Clipper(model, trained(model), squares, 1.0), data)
    assert total.norm() == pytest.approx(600, rel=1e-4)


def centred(model, batch):
    return squares(model, [batch[0] - batch[0].mean(dim=0) / 2])


def in_batch_negatives(model, batch):
    outputs = model(batch[0]).flatten(1)
    return (outputs @ outputs.T).logsumexp(dim=1) + outputs.sum(dim=1)


def mean_for_everyone(model, batch):
    losses = squares(model, batch)
    return losses.mean().expand_as(losses)


@pytest.mark.parametrize("loss", [centred, in_batch_negatives, mean_for_everyone])
def test_a_loss_that_mixes_examples_is_refused_and_could_not_leak_anyway(loss):
    model, rows = dense(), torch.randn(20, 3, 6)
    with pytest.raises(InputError, match="other examples"):
        one_step(model, loss)
    rows[0] = 1000
    clipper = Clipper(model, trained(model), loss, 0.01)
    with_it, without = (clipped_sum(clipper, TensorDataset(x)) for x in (rows, rows[1:]))
    assert (with_it - without).norm() <= 0.01 * 1.001


def test_dropout_is_not_taken_for_mixing_and_differs_between_examples():
    model = nn.Sequential(nn.Dropout(0.5), nn.Linear(6, 1, bias=False))
    one_step(model)
    clipper = Clipper(model, trained(model), lambda m, b: m(b[0])[:, 0], 100.0)
    state = torch.get_rng_state()
    total, again = (clipped_sum(clipper, TensorDataset(torch.ones(400, 6))) for _ in range(2))
    assert ((total > 250) & (total < 550)).all()
    assert torch.equal(state, torch.get_rng_state())
    assert not torch.equal(total, again)


def test_a_loss_may_squeeze_its_batch_of_one():
    model = nn.Sequential(nn.Flatten(), nn.Linear(18, 1))
    one_step(model, lambda model, batch: model(batch[0]).squeeze().square())
    assert model[1].weight.grad.any()


@pytest.mark.parametrize(
    "reduce", [torch.mean, torch.sum, lambda x: x.mean(0, keepdim=True), lambda x: x.tolist()]
)
def test_a_batch_mean_is_refused(reduce):
    with pytest.raises(InputError, match="one value per example"):
        one_step(dense(), lambda model, batch: reduce(squares(model, batch)))


@pytest.mark.parametrize(
    "layer",
    [
        nn.BatchNorm1d(3),
        nn.BatchNorm1d(3, track_running_stats=False),
        nn.InstanceNorm1d(3, track_running_stats=True),
    ],
)
def test_batch_statistics_are_refused_by_name(layer):
    with pytest.raises(InputError, match=f"'1' \\({type(layer).__name__}.*GroupNorm"):
        one_step(nn.Sequential(dense(), layer))


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize(
    "remember",
    [
        lambda m, x: m.seen.add_(x.mean()),
        lambda m, x: m.seen.data.fill_(x.mean().item()),
        lambda m, x: setattr(m, "seen", x.mean()),
        lambda m, x: m.register_buffer("new", x.mean()),
        lambda m, x: m.a.bias.data.add_(x.mean()),
        lambda m, x: m.bounded(tokens(x)),
    ],
)
def test_state_that_learns_in_the_forward_pass_is_refused_and_undone(remember):
    def forward(m, x):
        if m.training:
            remember(m, x)
        return m.a(x)

    model = Net(forward, a=dense(), bounded=nn.Embedding(6, 4, max_norm=0.1))
    model.register_buffer("seen", torch.zeros(()))
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(InputError, match="in its forward pass"):
        one_step(model)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_a_plain_attribute_carries_nothing_from_one_example_to_the_next():
    def forward(m, x):
        shift, m.last = m.last, x.mean().item()
        return m.a(x + shift)

    model, data = Net(forward, a=dense(), last=0.0), TensorDataset(torch.randn(5, 3, 6))
    found = clipped_sum(Clipper(model, trained(model), squares, 0.1), data)
    assert model.last == 0
    torch.testing.assert_close(found, clip_and_sum(brute_force(model.a, data, squares), 0.1))
