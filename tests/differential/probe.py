"""The one query that both sides turn."""

import torch

from tests.differential.draws import HEAD

POSITIONS = torch.tensor([3, 211])
QUERY = torch.linspace(0.5, 1.5, HEAD).repeat(len(POSITIONS), 1)


def turned(freqs, gain, neox):
    width = 2 * len(freqs)
    first = torch.arange(len(freqs)) if neox else torch.arange(0, width, 2)
    second = first + (len(freqs) if neox else 1)
    result = QUERY.double()
    turn = gain * torch.exp(1j * POSITIONS[:, None] * freqs.double())
    pairs = torch.complex(result[:, first], result[:, second]) * turn
    result[:, first], result[:, second] = pairs.real, pairs.imag
    return result.flatten()
