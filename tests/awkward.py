"""Small models that run, and that a tracer refuses or that leave traces of having run.

Each builder in `KINDS` returns something to call, its inputs, and the module that holds its state.
"""

import random
import types

import numpy
import torch
from torch import nn
from torch.nn.utils import rnn

KINDS = {}


def kind(build):
    KINDS[build.__name__] = build
    return build


class Net(nn.Module):
    """A linear layer, with whatever `forward` and attributes a case needs."""

    def __init__(self, body, buffers=(), **attributes):
        super().__init__()
        self.fc, self.body = nn.Linear(4, 4), body
        for name in buffers:
            self.register_buffer(name, torch.zeros(4))
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.body(self, x)


def net(body, **options):
    model = Net(body, **options)
    return model, (torch.randn(3, 4),), model


class Cache:
    def __init__(self):
        self.keys, self.length = [torch.ones(1, 4)], 1


@kind
def branch():
    def body(self, x):
        positive = self.fc(x).sum() > 0
        if positive:
            return x.sin()
        return x.cos()

    return net(body)


@kind
def experts():
    def body(self, x):
        choice, out = self.fc(x)[:, :2].argmax(-1), torch.zeros_like(x)
        for index in choice.unique().tolist():
            rows = choice == index
            out[rows] = self.experts[index](x[rows])
        return out

    return net(body, experts=nn.ModuleList([nn.Linear(4, 4), nn.Linear(4, 4)]))


@kind
def through_numpy():
    return net(lambda self, x: x + torch.from_numpy(numpy.sort(self.fc(x).detach().numpy())))


@kind
def numpy_writes():
    def body(self, x):
        y = x.sin()
        y.numpy()[0] = 7
        x.numpy()[1] = 3
        return self.fc(y) + x

    return net(body)


@kind
def packed():
    def body(self, x):
        steps = rnn.pack_padded_sequence(x.expand(2, 3, 4), [3, 2], batch_first=True)
        return rnn.pad_packed_sequence(self.lstm(steps)[0])[0]

    return net(body, lstm=nn.LSTM(4, 5))


@kind
def counts_calls():
    def body(self, x):
        self.steps += 1
        return torch.tensor((self.fc(x) + self.steps).tolist())

    return net(body, buffers=["steps"])


@kind
def replaces_buffer():
    def body(self, x):
        self.mean = 0.9 * self.mean + 0.1 * x.mean(0)
        return self.fc(x) - self.mean

    return net(body, buffers=["mean"])


@kind
def clips_weights():
    def body(self, x):
        for weight in self.parameters():
            weight.data.clamp_(-0.01, 0.01)
        return self.fc(x)

    return net(body)


@kind
def swaps_data():
    def body(self, x):
        self.fc.weight.data = self.fc.weight.data.sign()
        return self.fc(x)

    return net(body)


@kind
def fills_an_object():
    def body(self, x):
        if self.memo.table is None:
            self.memo.table = torch.arange(4.0)
        self.memo.hits["all"] += 1
        return x + self.memo.table

    return net(body, memo=types.SimpleNamespace(table=None, hits={"all": 0}))


@kind
def state_in_a_list():
    return net(lambda self, x: x * self.state[0][0].add_(1), state=[(torch.zeros(4),)])


@kind
def training():
    tail = nn.Sequential(nn.BatchNorm1d(4), nn.InstanceNorm1d(3, track_running_stats=True))
    return net(lambda self, x: self.tail[1](self.tail[0](x.relu_())[None]), tail=tail)


@kind
def lazy():
    return net(
        lambda self, x: self.tail(x), tail=nn.Sequential(nn.LazyLinear(2), nn.LazyBatchNorm1d())
    )


@kind
def own_generators():
    def body(self, x):
        noise = self.python.random() + self.numpy.random()
        return x * noise + torch.randn(x.shape, generator=self.generator)

    generators = {"python": random.Random(1), "numpy": numpy.random.default_rng(1)}
    return net(body, generator=torch.Generator().manual_seed(1), **generators)


@kind
def takes_gradients():
    def body(self, x):
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            self.fc(x).square().sum().backward()
        return x.grad

    return net(body)


@kind
def takes_a_cache():
    class Decoder(nn.Module):
        def forward(self, x, cache):
            cache.keys[0].mul_(2)
            cache.keys.append(x.cos())
            cache.length += 3
            return torch.cat(cache.keys), cache

    model = Decoder()
    return model, (torch.randn(3, 4), Cache()), model


@kind
def function():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    return lambda batch: {"y": model(batch["x"][0]).relu()}, ({"x": [torch.randn(3, 4)]},), model


@kind
def compiled():
    model, inputs, _ = branch()
    return torch.compile(model, backend="eager"), inputs, model


@kind
def spectral_norm():
    model = nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4))
    return model, (torch.randn(3, 4),), model


@kind
def takes_fxs_names():
    return net(
        lambda self, x: self.graph(self.meta["to"][0] * x),
        graph=nn.Linear(4, 4),
        meta={"to": [torch.ones(4)]},
    )


@kind
def control_flow():
    def body(self, x):
        y = torch.cond(x.sum() > 0, lambda x: self.fc(x), lambda x: x.cos(), (x,))
        return torch.tensor(y.tolist())

    return net(body)


def fingerprint(value, seen=None):
    """All that can be observed of a value, as plain data to compare."""
    seen = set() if seen is None else seen
    if nn.parameter.is_lazy(value):
        return type(value)
    if isinstance(value, torch.Tensor):
        grad = fingerprint(value.grad) if value.is_leaf else None
        return type(value), value.data_ptr(), value._version, value.tolist(), grad
    if isinstance(value, torch.Generator):
        return value.get_state().tolist()
    if isinstance(value, random.Random):
        return value.getstate()
    if isinstance(value, numpy.random.Generator):
        return value.bit_generator.state
    if isinstance(value, dict):
        return {key: fingerprint(item, seen) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [fingerprint(item, seen) for item in value]
    if isinstance(value, nn.Module | Cache | types.SimpleNamespace) and id(value) not in seen:
        seen.add(id(value))
        return type(value), fingerprint(vars(value), seen)
    return repr(value) if isinstance(value, set | int | float | str) else id(value)
