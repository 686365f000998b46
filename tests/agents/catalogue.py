"""The factory of every built-in agent, by name."""

from functools import partial

import mnljax as mj

EVERY_AGENT = {
    name: getattr(mj.agents, name)
    for name in mj.agents.__all__
    if name.islower() and name not in ("theory", "takes_pieces", "replanning", "restarting")
} | {"hoeffding": partial(mj.agents.ucbvi, bonus="hoeffding")}
