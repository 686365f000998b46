"""The command line."""

import logging
import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import jax
import typer
from typer import Option

from mnljax import validation
from mnljax.analysis import report as reporting
from mnljax.analysis import summary_text
from mnljax.experiments import catalogue, files, load_results, results, run_experiment, storage

FIGURE, REPORT = "regret.png", "report"

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback()
def main() -> None:
    """Reinforcement learning in multinomial-logit and exponential-family MDPs."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]


@app.command()
def run(
    out: Annotated[Path, Option(metavar="DIR", help=f"Gets {results.FILE} and {FIGURE}.")],
    experiment: Annotated[
        Path | None, typer.Argument(help="A TOML file; by default the built-in experiment.")
    ] = None,
    seeds: Annotated[float | None, Option(metavar="N", help="In place of the file's.")] = None,
    episodes: Annotated[float | None, Option(metavar="N", help="In place of the file's.")] = None,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Do part I of N, counted from 0 or from 1.")
    ] = None,
    distributed: Annotated[
        bool, Option("--distributed", help="Join jax.distributed, as SLURM or MPI has set it up.")
    ] = False,
    coordinator: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Join jax.distributed here, as --shard I/N.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Discard the work in DIR.")] = False,
) -> None:
    """Run an experiment. The same command resumes it, or adds what is missing."""
    again = "run the same command again" + " without --overwrite" * overwrite
    with _one_line_errors(), _stopping(f"Stopped. Work is saved in {out}; to resume, {again}."):
        part = None if shard is None else _parsed_shard(shard)
        if coordinator and not part:
            raise ValueError("--coordinator needs --shard I/N, to say which process this is")
        if distributed or coordinator:
            number, count = (part[0] % part[1], part[1]) if part else (None, None)
            # JAX's own handler of pre-emption would keep the signal from stopping the sweep.
            jax.config.update("jax_enable_preemption_service", False)
            jax.distributed.initialize(coordinator, count, number)
            part = None
        counts = {"seeds": seeds, "episodes": episodes}
        given = {
            name: validation.count(f"--{name}", n) for name, n in counts.items() if n is not None
        }
        loaded = files.load_experiment(experiment, **given)
        found = run_experiment(loaded, out, shard=part, overwrite=overwrite)
        if found is None:
            typer.echo(f"This shard is done. The last to finish writes {out / results.FILE}.")
            return
        typer.echo(f"{loaded.title}\n{summary_text(found)}".strip())
        storage.write_whole(out / FIGURE, reporting.overview(found))
        typer.echo(f"Wrote {out / results.FILE} and {out / FIGURE}")
    if found["failed"].any():
        raise typer.Exit(1)


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The --out of a run.")],
) -> None:
    """Write figures and tables to DIR/report."""
    with _one_line_errors():
        found = load_results(folder)
        target = (folder if folder.is_dir() else folder.parent) / REPORT
        names = []
        for name, content in reporting.report(found):
            storage.write_whole(target / name, content)
            names.append(name)
        for name, part in reporting.best_by_environment(found).items():
            lines = name, part.attrs.get("selection"), summary_text(part)
            typer.echo("\n".join(filter(None, lines)) + "\n")
        typer.echo(f"Wrote to {target}: {', '.join(names)}")


@app.command("list")
def list_builtin() -> None:
    """Show the agents and environments that a file can name, with their parameters."""
    typer.echo(catalogue.listing())


def _parsed_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)
    if not match or int(match[1]) > int(match[2]) or not int(match[2]):
        raise ValueError(f"--shard is {text!r}; pass I/N with I at most N, such as 3/8")
    return int(match[1]), int(match[2])


@contextmanager
def _one_line_errors() -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, MemoryError) as error:
        typer.echo(f"error: {' '.join(str(error).split())}", err=True)
        raise typer.Exit(2) from None


@contextmanager
def _stopping(message: str) -> Iterator[None]:
    """Show the sweep's notes. Stop cleanly on Ctrl-C, and on the signal that a scheduler sends."""
    log, notes = logging.getLogger("mnljax"), logging.StreamHandler()
    log.setLevel(logging.INFO)
    log.addHandler(notes)
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        typer.echo(message, err=True)
        sys.stderr.flush()
        os._exit(130)  # a normal exit would wait for a thread that is still compiling
    finally:
        signal.signal(signal.SIGTERM, before)
        log.removeHandler(notes)
