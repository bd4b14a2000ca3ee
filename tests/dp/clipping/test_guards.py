"""No example reaches the model by more than one clipped gradient."""

import copy
import random

import numpy as np
import pytest
import torch
from clipping_oracle import Net, brute_force, clip_and_sum, clipped_sum, clipper_for, squares
from torch import nn
from torch.utils.data import TensorDataset

from reticent.dp import Trainer
from reticent.errors import InputError


def dense(**options):
    return nn.Linear(6, 6, **options)


def one_step(model, loss=squares, users=None):
    data = TensorDataset(torch.randn(8, 3, 6))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    settings = {"epsilon": 1, "epochs": 1, "batch_size": 8, "sampling": "fixed", "users": users}
    Trainer(model, optimizer, data, loss, mechanism="independent", **settings).step()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def total_output(model, batch):
    return model(batch[0]).sum(dim=(1, 2))


@pytest.mark.parametrize("coarse", [False, True])
def test_huge_terms_that_cancel_cannot_hide_a_large_gradient(coarse):
    model = nn.Linear(60, 60, bias=False)
    for _ in range(20):
        huge = (1e3 if coarse else 1e6) * torch.randn(60)
        example = TensorDataset(torch.stack([huge, torch.randn(60) - huge])[None])
        with torch.autocast("cpu", enabled=coarse):
            assert clipped_sum(model, example, 1.0, total_output).norm() <= 1.001


def test_a_factor_too_small_to_square_cannot_hide_a_gradient():
    example = TensorDataset(torch.full((1, 1, 60), 1e18))
    model = nn.Linear(60, 60, bias=False)
    total = clipped_sum(model, example, 1e-6, lambda m, b: 1e-23 * total_output(m, b))
    assert total.norm() <= 1.001e-6


def test_a_norm_over_millions_of_values_is_exact():
    model = Net(lambda m, x: x * m.weight, weight=nn.Parameter(torch.ones(4_000_000)))
    total = clipped_sum(model, TensorDataset(torch.full((1, 1, 1), 0.37)), 1.0, total_output)
    assert total.double().norm() == pytest.approx(1, rel=1e-5)


def test_the_callers_matrix_precision_is_put_back():
    def loss(model, batch):
        seen.append(torch.backends.cuda.matmul.fp32_precision)
        return squares(model, batch)

    seen = []
    torch.set_float32_matmul_precision("high")
    try:
        one_step(dense(), loss)
        assert set(seen) == {"ieee"}
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")


def test_half_precision_is_clipped_and_summed_in_single():
    data = TensorDataset(10 * torch.randn(1, 3, 6).bfloat16().expand(600, 3, 6))
    assert clipped_sum(dense().bfloat16(), data, 1.0).norm() == pytest.approx(600, rel=1e-4)


def test_an_input_overwritten_after_use_fails_as_it_does_in_plain_torch():
    def forward(m, x):
        x = x.clone()
        return x.add_(m.a(x))

    with pytest.raises(RuntimeError, match="inplace operation"):
        one_step(Net(forward, a=dense()))


def centred(model, batch):
    return squares(model, [batch[0] - batch[0].mean(dim=0) / 2])


def in_batch_negatives(model, batch):
    outputs = model(batch[0]).flatten(1)
    return (outputs @ outputs.T / 100).logsumexp(dim=1)


def mean_for_everyone(model, batch):
    losses = squares(model, batch)
    return losses.mean().expand_as(losses)


@pytest.mark.parametrize("loss", [centred, in_batch_negatives, mean_for_everyone])
def test_a_loss_that_mixes_examples_is_refused_and_could_not_leak_anyway(loss):
    model, rows = dense(), torch.randn(20, 3, 6)
    with pytest.raises(InputError, match="other examples"):
        one_step(model, loss)
    rows[0] = 1000
    with_it, without = (clipped_sum(model, TensorDataset(x), 0.01, loss) for x in (rows, rows[1:]))
    assert (with_it - without).norm() <= 0.01 * 1.001


def test_dropout_is_not_taken_for_mixing_and_follows_the_secret_alone():
    model = nn.Sequential(nn.Dropout(0.5), nn.Linear(6, 1, bias=False))
    one_step(model)
    data = TensorDataset(torch.ones(400, 6))
    clipper = clipper_for(model, data, 100.0, lambda m, b: m(b[0])[:, 0], size=2)
    state = torch.get_rng_state()
    total, other, again = (clipper.total(np.arange(400), key) for key in (b"a", b"b", b"a"))
    assert ((total > 300) & (total < 500)).all()
    assert len(set((total % 8).tolist())) > 1  # Micro-batches do not repeat one mask.
    assert torch.equal(state, torch.get_rng_state())
    assert not torch.equal(total, other)
    assert torch.equal(total, again)


def test_a_random_branch_is_not_drawn_again_because_of_other_examples():
    model = Net(
        lambda m, x: x * (m.w[0] if torch.rand(()) < 0.2 else m.w[1]), w=nn.Parameter(torch.ones(2))
    )
    clipper = clipper_for(model, TensorDataset(torch.ones(900, 1, 1)), 9.0, total_output, size=6)
    taken, skipped = clipper.total(np.arange(900), b"secret")
    assert clipper.vectorized
    assert taken + skipped == 900
    assert taken == pytest.approx(180, abs=48)  # Four deviations.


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
        lambda m, x: m.a.weight.detach().numpy().fill(x.mean().item()),
        lambda m, x: m.bounded((x > 0).long()),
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
    found = clipped_sum(model, data, 0.1)
    assert model.last == 0
    torch.testing.assert_close(found, clip_and_sum(brute_force(model.a, data, squares), 0.1))


def test_a_plain_tensor_that_is_changed_in_place_carries_nothing_between_examples():
    def centred(net, x):
        net.mean.lerp_(x.mean(dim=(0, 1)), 0.5)
        return net.layer(x - net.mean)

    model, rows = Net(centred, layer=dense(), mean=torch.zeros(6)), torch.randn(8, 3, 6)
    rest = clipped_sum(model, TensorDataset(rows), 1.0)
    with_outlier = clipped_sum(model, TensorDataset(torch.cat([1e3 + rows[:1], rows])), 1.0)
    assert (with_outlier - rest).norm() <= 1.001
    assert not model.mean.any()


@pytest.mark.parametrize("draw", [random.random, np.random.rand, lambda: torch.rand(()).item()])
def test_augmentation_follows_no_seed_and_leaves_the_callers_generators_alone(draw):
    class Augmented(list):
        def __getitem__(self, index):
            return (torch.full((3, 6), draw()),)

    def after_seeding(action):
        random.seed(0)
        np.random.seed(0)
        torch.manual_seed(0)
        return action(), draw()

    model = dense()
    first, second = (
        after_seeding(lambda: clipped_sum(model, Augmented([0] * 4), 1.0)) for _ in "ab"
    )
    assert not torch.equal(first[0], second[0])
    assert first[1] == after_seeding(lambda: None)[1]
