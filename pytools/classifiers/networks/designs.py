"""Each network's layers and training settings, as its authors gave them, with one output for two classes."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import nn

#: Keras, in which the originals are written, normalises batches with this.
_EPSILON = 1e-3


@dataclass(frozen=True)
class Design:
    layers: Callable[[int], nn.Sequential]
    """From the input length. They map a batch of sequences to a column of logits."""
    optimiser: Callable[[Iterable[nn.Parameter]], torch.optim.Optimizer]
    batch: int
    epochs: int
    shortest: int = 4
    pretraining: tuple[int, ...] = ()
    """Epochs for each hidden dense layer as a denoising autoencoder, beside the full number of `epochs`."""

    def build(self, length: int) -> nn.Sequential:
        """Weights start as in Keras."""
        layers = self.layers(length)
        for name, values in layers.named_parameters():
            if "weight_hh" in name:
                nn.init.orthogonal_(values)
            elif values.ndim > 1:
                nn.init.xavier_uniform_(values)
            elif "bias" in name:
                nn.init.zeros_(values)
                if "bias_ih" in name:
                    nn.init.ones_(values.detach().chunk(4)[1])  # the forget gate
        return layers


def _same_padding(length: int, size: int, stride: int, value: float) -> nn.Module:
    """An odd element goes on the right."""
    total = (math.ceil(length / stride) - 1) * stride + size - length
    return nn.ConstantPad1d((total // 2, total - total // 2), value)


def _sirinam(length: int) -> nn.Sequential:
    """A sequence is held as an image one pixel high, with its channels last, which trains faster."""
    layers: list[nn.Module] = [nn.Unflatten(1, (1, 1, length))]
    for before, filters in pairwise((1, 32, 64, 128, 256)):
        for inputs in (before, filters):
            layers += [_same_padding(length, 8, 1, 0), nn.Conv2d(inputs, filters, (1, 8))]
            layers += [nn.BatchNorm2d(filters, _EPSILON), nn.ELU() if before == 1 else nn.ReLU()]
        layers += [_same_padding(length, 8, 4, -math.inf), nn.MaxPool2d((1, 8), (1, 4)), nn.Dropout(0.1)]
        length = math.ceil(length / 4)
    layers.append(nn.Flatten())
    for inputs, dropout in ((256 * length, 0.7), (512, 0.5)):
        layers += [nn.Linear(inputs, 512), nn.BatchNorm1d(512, _EPSILON), nn.ReLU(), nn.Dropout(dropout)]
    return nn.Sequential(*layers, nn.Linear(512, 1)).to(memory_format=torch.channels_last)  # type: ignore[call-overload]


class _LastState(nn.Module):
    def __init__(self, inputs: int, units: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(inputs, units, batch_first=True)

    def forward(self, channels: torch.Tensor) -> torch.Tensor:
        return self.lstm(channels.transpose(1, 2))[0][:, -1]


def _rimmer(length: int) -> nn.Sequential:
    layers: list[nn.Module] = [nn.Dropout(0.25), nn.Unflatten(1, (1, length))]
    for inputs in (1, 32):
        layers += [nn.Conv1d(inputs, 32, 5), nn.ReLU(), nn.MaxPool1d(4)]
    return nn.Sequential(*layers, _LastState(32, 128), nn.Linear(128, 1))


def _sdae(length: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, units in pairwise((length, 1000, 500, 300)):
        layers += [nn.Linear(inputs, units), nn.Tanh(), nn.Dropout(0.2)]
    return nn.Sequential(*layers, nn.Linear(300, 1))


DESIGNS = {
    "cnn-sirinam": Design(_sirinam, lambda weights: torch.optim.Adamax(weights, 0.002), batch=128, epochs=30),
    "cnn-rimmer": Design(
        _rimmer,
        lambda weights: torch.optim.RMSprop(weights, 0.0008, alpha=0.9),
        batch=256,
        epochs=15,
        shortest=36,
    ),
    "sdae": Design(
        _sdae,
        lambda weights: torch.optim.SGD(weights, 0.001, momentum=0.9, nesterov=True, fused=True),
        batch=32,
        epochs=30,
        pretraining=(50, 10, 10),
    ),
}
