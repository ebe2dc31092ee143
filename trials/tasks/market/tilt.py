"""Takes out of a policy some of its tilt, which is a liking for longs or for shorts.

Instruments move together, so a slight tilt outweighs many independent bets, and one is easily
learnt from the luck of the training bars. A policy with none treats a fall as it treats a rise.
"""

import torch
from torch import Tensor

from trials.environments import Policy
from trials.policy.weights import Rated
from trials.tasks.market.dimensions import TradingConfig
from trials.tasks.market.features import mirror_signs
from trials.tasks.market.terms import MarketTerms


def with_kept_tilt(
    policy: Rated, terms: MarketTerms, config: TradingConfig, device: torch.device | str = "cpu"
) -> Policy:
    """Blends each action's rating with that of its opposite, in the market's mirror image."""
    if (kept := config.kept_tilt) == 1:
        return policy
    signs = torch.tensor(mirror_signs(terms)).to(device, non_blocking=True)

    def act(seen: Tensor) -> Tensor:
        mirrored = policy.ratings(seen * signs).unflatten(1, (-1, terms.styles))
        opposite = mirrored.flip(1).flatten(1)
        return ((1 + kept) * policy.ratings(seen) + (1 - kept) * opposite).argmax(1)

    return act
