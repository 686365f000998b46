import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mnljax as mj
from tests.envs.test_function import KEY, TASTES, queue

ENV = mj.envs.from_function(queue, 0, [0, 5, 10], TASTES, 3)


def test_a_policys_picture_has_its_actions_where_they_are_played():
    ax = mj.plot.policy(ENV.model, lambda stage, state: {5: 0.25, 10: 0.75} if state else 5)
    legend, image = ax.get_legend(), ax.images[0].get_array().reshape(3, 3, -1, 3)
    assert [text.get_text() for text in legend.get_texts()] == ["5", "10"]
    five, ten = ((image == x.get_facecolor()[:3]).all(-1).mean(-1) for x in legend.legend_handles)
    assert (five[0].tolist(), five[1, 1], ten[1, 1]) == ([1, 1, 1], 0.25, 0.75)
    assert (image[1, 0] == 1).all()  # no queue can have formed yet
    plt.close(ax.figure)


def test_a_history_ends_where_the_run_does_and_is_drawn_with_its_errors():
    agent = mj.agents.greedy()
    history = mj.analysis.estimate_history(agent, ENV, 25, key=KEY, points=3)
    state = mj.run(KEY, ENV, agent, 25).state
    assert history.episode.values.tolist() == [0, 9, 18, 25]
    assert_allclose(history["estimate"][-1], agent.estimate(ENV.model, state), rtol=1e-5)
    (ax,) = mj.plot.estimates(history, coefficients=["price"])
    top = agent.estimate(ENV.model, state) + 1.96 * agent.standard_errors(ENV.model, state)
    band = ax.collections[0].get_paths()[0].vertices
    assert band[band[:, 0] == 25, 1].max() == pytest.approx(float(top[1]), abs=1e-4)
    assert ax.lines[1].get_ydata()[-1] == pytest.approx(TASTES["price"])
    plt.close(ax.figure)


@pytest.mark.usually
def test_a_history_of_a_log_ends_where_its_replay_does():
    agent = mj.agents.logit_ucb()
    log = jax.vmap(lambda key: mj.rollout(key, ENV, dict.fromkeys(range(3), 5)))(
        jax.random.split(KEY, 8)
    )
    history = mj.analysis.estimate_history(agent, ENV.model, log, points=2)
    whole = agent.estimate(ENV.model, mj.replay(agent, ENV.model, log).state)
    assert np.allclose(history["estimate"][-1], whole, rtol=1e-5)
    assert "truth" not in history
