"""The command line."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from mnljax import validation
from mnljax.analysis import plot, summary_text
from mnljax.experiments import builtin, storage

RESULTS, FIGURE = "results.nc", "regret.png"

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback()
def main() -> None:
    """Reinforcement learning in multinomial-logit MDPs."""


@app.command()
def run(
    out: Annotated[Path, typer.Option(metavar="DIR", help=f"Gets {RESULTS} and {FIGURE}.")],
    seeds: Annotated[float, typer.Option(metavar="N", help="Runs per agent.")] = builtin.SEEDS,
    episodes: Annotated[float, typer.Option(metavar="N", help="Per run.")] = builtin.EPISODES,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace results in DIR.")] = False,
) -> None:
    """Run the built-in experiment: UCRL-MNL-OL and baselines on the decoy chain."""
    from matplotlib.figure import Figure

    with _one_line_errors():
        counts = validation.count("--seeds", seeds), validation.count("--episodes", episodes)
        storage.prepare_folder(out, (RESULTS, FIGURE), overwrite)
        results = builtin.builtin_experiment(*counts)
        typer.echo(f"{results.attrs['title']}\n{summary_text(results)}")

        # Another command may have finished in this folder meanwhile.
        storage.prepare_folder(out, (RESULTS, FIGURE), overwrite)
        storage.write_whole(out / RESULTS, lambda path: results.to_netcdf(path, engine="h5netcdf"))
        figure = Figure(figsize=(7, 4.5), dpi=150, layout="constrained")
        plot.regret(results, figure.subplots(), log=True)
        storage.write_whole(out / FIGURE, figure.savefig)
        typer.echo(f"Wrote {out / RESULTS} and {out / FIGURE}")
    if results["failed"].any():
        raise typer.Exit(1)


@contextmanager
def _one_line_errors() -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, MemoryError) as error:
        typer.echo(f"error: {' '.join(str(error).split())}", err=True)
        raise typer.Exit(2) from None
