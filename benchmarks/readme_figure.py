"""Draw the README's figure from the built-in experiment: python -m benchmarks.readme_figure"""

import tempfile

import matplotlib.pyplot as plt

import mnljax as mj
from benchmarks.reporting import FIGURES, print_setup

if __name__ == "__main__":
    print_setup()
    with tempfile.TemporaryDirectory() as folder:
        results = mj.run_experiment(mj.load_experiment(), folder)
    print(mj.analysis.summary_text(results))

    figure, ax = plt.subplots(figsize=(8, 3.4), layout="constrained")
    mj.plot.regret(results, ax, log=True)
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    figure.savefig(FIGURES / "regret.png", dpi=100)
