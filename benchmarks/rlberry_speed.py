"""Episodes per second of one of rlberry's agents. `against_rlberry` runs this file.

It reads the agent's name and the MDP as JSON, and needs rlberry but not mnljax.
"""

import json
import sys
import time

import numpy as np
from rlberry.envs import FiniteMDP

name, transitions, rewards, horizon = json.load(sys.stdin)
if name == "ucbvi":
    from rlberry_scool.agents import UCBVIAgent as Agent
else:
    from rlberry.agents.psrl import PSRLAgent as Agent

agent = Agent(FiniteMDP(np.array(rewards), np.array(transitions)), horizon=horizon, gamma=1.0)
agent.fit(50)
rates = []
for _ in range(3):
    start = time.perf_counter()
    agent.fit(1000)
    rates.append(1000 / (time.perf_counter() - start))
print(max(rates))
