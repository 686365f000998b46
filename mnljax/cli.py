"""The command line."""

import logging
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import jax
import typer
from typer import Option

from mnljax import experiments, tracebacks, validation
from mnljax.analysis import proof_sheet, report_files, summary_text
from mnljax.analysis.report_files import FIGURE
from mnljax.experiments import catalogue, files, load_results, results, run_experiment
from mnljax.experiments.report_options import AXES, report_options
from mnljax.experiments.toml import Document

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
    """Run an experiment. The same command plays only what is new, edited or unfinished."""
    with _notes_and_errors():
        part = None if shard is None else _parsed_shard(shard)
        if distributed or coordinator is not None:
            _join_hosts(coordinator, part)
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
        figure = report_files.write_overview(found, out, overwrite)
        typer.echo(f"Wrote {out / results.FILE} and {figure}")
    if found["failed"].any():
        raise typer.Exit(1)


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The --out of a run.")],
    experiment: Annotated[
        Path | None, typer.Argument(help="A TOML file whose [report] replaces that of the run.")
    ] = None,
    agents: Annotated[
        list[str] | None, Option(metavar="A,B", help="Only these agents, in this order.")
    ] = None,
    label: Annotated[
        list[str] | None, Option(metavar="OLD=NEW", help="Rename an agent or an environment.")
    ] = None,
    tune: Annotated[
        list[str] | None, Option(metavar="AXIS", help="Show only the best value of this option.")
    ] = None,
    show: Annotated[
        list[str] | None, Option(metavar="AXIS", help="Show every value of this option.")
    ] = None,
    width: Annotated[
        str | None, Option(metavar="W", help="column, page, inches, or a length such as 8.5cm.")
    ] = None,
    axes: Annotated[str | None, Option(metavar="SCALE", help=f"{', '.join(AXES)}.")] = None,
    xlim: Annotated[
        tuple[float, float] | None, Option(metavar="LOW HIGH", help="Episodes.")
    ] = None,
    ylim: Annotated[tuple[float, float] | None, Option(metavar="LOW HIGH", help="Regret.")] = None,
    title: Annotated[str | None, Option(metavar="TEXT", help='For figures; "" for none.')] = None,
) -> None:
    """Write figures and tables to DIR/report, from as much as has been played."""
    with _notes_and_errors():
        found = load_results(folder)
        saved = report_options(Document(experiment)) if experiment else None
        known = found.agent.values.tolist()
        given = {"agents": _listed(agents, known), "tune": _listed(tune), "show": _listed(show)}
        others = {"width": width, "axes": axes, "xlim": xlim, "ylim": ylim, "title": title}
        labels = {"labels": dict(map(_parsed_label, label or ()))}
        lineup = report_files.lineup_of(found, given | others | labels, saved)
        target = (folder if folder.is_dir() else folder.parent) / report_files.REPORT
        names = [file.name for file in report_files.write_lineup(lineup, target)]
        for name, part in lineup.for_tables(lineup.best).items():
            typer.echo(f"{name}\n{summary_text(part)}\n".lstrip())
        if notes := " ".join(proof_sheet.notes(lineup)):
            typer.echo(f"{notes} To see every value of an option, pass --show OPTION.")
        for caution in proof_sheet.cautions(lineup):
            typer.echo(caution)
        typer.echo(f"Wrote to {target}: {', '.join(names)}")


@app.command()
def prune(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The --out of a run.")],
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would go.")] = False,
) -> None:
    """Delete the saved work that the last run in DIR has no use for."""
    with _notes_and_errors():
        unused = experiments.prune(folder, dry_run=dry_run)
        verb, size = "Would delete" if dry_run else "Deleted", sum(unused.values()) / 1e6
        typer.echo(f"{verb} {size:,.2f} MB of unused work (files: {len(unused):,})")


@app.command("list")
def list_builtin() -> None:
    """Show the agents and environments that a file can name, with their parameters."""
    typer.echo(catalogue.listing())


def _listed(values: list[str] | None, whole: Collection[str] = ()) -> list[str] | None:
    """An option may be repeated, or hold a list. Commas within brackets are part of a label."""
    parts = ([x] if x in whole else re.split(r",(?![^(]*\))", x) for x in values or ())
    return [name.strip() for names in parts for name in names if name.strip()] or None


def _parsed_label(text: str) -> tuple[str, str]:
    match = re.fullmatch(r"((?:[^=(]|\([^)]*\))+)=(.*)", text, re.DOTALL)
    if not match:
        raise ValueError(f"--label is {text!r}; pass OLD=NEW, such as online=Ours")
    return match[1].strip(), match[2].strip()


def _parsed_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)
    if not match or int(match[1]) > int(match[2]) or not int(match[2]):
        raise ValueError(f"--shard is {text!r}; pass I/N with I at most N, such as 3/8")
    return int(match[1]), int(match[2])


def _join_hosts(coordinator: str | None, part: tuple[int, int] | None) -> None:
    if coordinator is not None:
        address = re.fullmatch(r"\S+:([0-9]{1,5})", coordinator)
        if not address or not 0 < int(address[1]) < 2**16:
            raise ValueError(
                f"--coordinator is {coordinator!r}; pass HOST:PORT, such as node1:8476"
            )
        if not part:
            raise ValueError("--coordinator needs --shard I/N, to say which process this is")
    number, count = (part[0] % part[1], part[1]) if part else (None, None)
    # JAX's own handler of pre-emption would keep the signal from stopping the sweep.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(coordinator, count, number)


@contextmanager
def _notes_and_errors() -> Iterator[None]:
    """Bad input is one line. An error in the user's code also shows their frames, and no others."""
    log, notes = logging.getLogger("mnljax"), logging.StreamHandler()
    log.setLevel(logging.INFO)
    log.addHandler(notes)
    try:
        yield
    except Exception as error:
        stack = tracebacks.users_stack(error)
        expected = isinstance(error, ValueError | OSError | MemoryError)
        if tracebacks.wants_all_frames() or not (stack or expected):
            raise
        message, kind = " ".join(str(error).split()), type(error).__name__
        line = f"error: {message or kind}" if expected else f"{kind}: {message}"
        typer.echo("".join([*stack, line]), err=True)
        raise typer.Exit(2) from None
    finally:
        log.removeHandler(notes)
