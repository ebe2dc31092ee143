"""The built-in agents and their networks, by name."""

from trials.agents.on_policy.impala import Impala
from trials.agents.on_policy.network import ActorCritic
from trials.agents.on_policy.ppo import Ppo
from trials.agents.rainbow.agent import Rainbow
from trials.agents.rainbow.network import QNetwork
from trials.contract import AgentName

AGENTS: dict[AgentName, type[Rainbow | Ppo | Impala]] = {
    "rainbow": Rainbow,
    "ppo": Ppo,
    "impala": Impala,
}
NETWORKS: dict[AgentName, type[QNetwork | ActorCritic]] = {
    "rainbow": QNetwork,
    "ppo": ActorCritic,
    "impala": ActorCritic,
}
