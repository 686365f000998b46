"""The factory of every built-in agent for MDPs, by name."""

from functools import partial

import mnljax as mj
from mnljax.experiments.catalogue import AGENTS

EVERY_AGENT = AGENTS | {"hoeffding": partial(mj.agents.ucbvi, bonus="hoeffding")}
