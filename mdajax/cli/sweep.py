"""Run one of the paper's tables, or compare methods or settings on any config."""

import argparse
import re
import shlex
from collections.abc import Sequence
from typing import Any

from mdajax.cli.flags import Parser, add_config_flags, add_force_flag, expanded
from mdajax.console import say
from mdajax.errors import RunFailed, UserError

_EXAMPLES = """
  mdajax sweep --plan=table1 --rows=cifar100/wrn28_2      a row of the paper's
  mdajax sweep --plan=compare --config=quickstart --seeds=0
  mdajax sweep --config=quickstart --vary=mixup.alpha=0.2,1"""


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _parser()
    flags = parser.parse(arguments)
    if not 0 < flags.budget <= 1:
        parser.error("--budget must be above 0 and at most 1")
    shard = re.fullmatch(r"(\d+)/(\d+)", flags.shard)
    if not shard or int(shard[1]) >= int(shard[2]):
        parser.error("--shard must be INDEX/COUNT with INDEX from 0 to COUNT - 1, such as 0/4")
    if not all(seed.isdecimal() for seed in flags.seeds):
        parser.error("--seeds must be whole numbers with commas between them, such as 0,1,2")
    if flags.vary and not flags.config:
        parser.error("--vary needs --config, the recipe to vary")
    if not (flags.vary or flags.plan):
        parser.error("give --plan, or --vary")
    flags.shard = slice(int(shard[1]), None, int(shard[2]))
    return flags


def run(flags: argparse.Namespace) -> None:
    import jax

    from mdajax.cli import chosen
    from mdajax.config.files import load_config
    from mdajax.sweeps import runner, tables
    from mdajax.sweeps.jobs import plan_sweep

    jax.config.update("jax_platforms", "cpu")  # The jobs need the accelerators to themselves.
    if flags.config:
        load_config(flags.config)  # The parts that it registers bring fields.
    vary = dict(map(_varied, flags.vary))
    name = re.sub(r"\W", "_", flags.plan or "_and_".join(vary))
    sweep = plan_sweep(
        name,
        flags.workdir,
        config=flags.config or "",
        overrides=chosen.overrides(flags),
        rows=flags.rows,
        columns=flags.columns,
        seeds=[int(seed) for seed in flags.seeds],
        budget=flags.budget,
        vary=vary,
    )
    jobs = [] if flags.tables_only else sweep.jobs[flags.shard]
    if flags.dry_run:
        say(f"# {tables.title(sweep)}: {len(jobs)} jobs")
        for job in jobs:
            commands = runner.pending_commands(sweep, job, flags.corruptions or "IMAGENET_C")
            lines = [shlex.join(["mdajax", *command]) for command in commands]
            say(" && ".join(lines) or f"# finished: {job.folder.name}")
        return
    runner.check_outputs(sweep, stem := flags.workdir / name, force=flags.force)
    if jobs:
        runner.check_inputs(sweep, jobs, flags.corruptions)
    failed = runner.run_jobs(sweep, jobs, flags.corruptions)
    say(f"\n{runner.write_tables(sweep, stem, failed)}\nWrote {stem}.md, .csv and .png.")
    if failed:
        raise RunFailed(
            f"{len(failed)} of {len(jobs)} jobs failed, the first being {failed[0].folder.name}."
            " Their messages are above; the same command tries them again."
        )


def _varied(text: str) -> tuple[str, list[Any]]:
    from mdajax.config.fields import parse_field

    name, _, values = text.removeprefix("config.").partition("=")
    if name == "seed":
        raise UserError("Give seeds as --seeds=0,1,2.")
    texts = dict.fromkeys(re.split(r",(?![^()]*\))", values))  # Not at a tuple's commas.
    joined = (own.replace("+", ",") if name == "augmentations" else own for own in texts)
    return name, [parse_field(name, own) for own in joined]


def _parser() -> Parser:
    def names(text: str) -> list[str]:
        return [name.strip() for name in text.split(",")]

    parser = Parser(
        "sweep", __doc__, "--plan=NAME | --vary=FIELD=A,B [--config.FIELD=VALUE ...]", _EXAMPLES
    )
    add = parser.add_argument
    add(
        "--plan",
        help="table1 to table6, figure3, teachaugment, reproduce, silent or beyond; for any config,"
        " compare or budgets; with --vary, the tables' name",
    )
    add(
        "--vary",
        action="append",
        default=[],
        metavar="FIELD=A,B",
        help="run the config with each value, and again for more fields; + joins augmentations",
    )
    add("--workdir", type=expanded, default="sweeps", help="for runs and tables (default: sweeps)")
    add(
        "--rows", type=names, default=[], help="only these, such as cifar100/wrn28_2 or 'cifar10/*'"
    )
    add("--columns", type=names, default=[], help="only these, such as baseline1,multi_da")
    add("--seeds", type=names, default=[], help="such as 0,1,2 (default: as many as the paper's)")
    add("--budget", type=float, default=1.0, help="share of the epochs to train for (default: 1)")
    add("--shard", default="0/1", metavar="INDEX/COUNT", help="this process's part of the jobs")
    add("--corruptions", default="", metavar="DIR", help="ImageNet-C, for table3")
    add("--dry-run", action="store_true", help="print each job's command and run nothing")
    add("--tables-only", action="store_true", help="write the tables from the finished runs")
    add_force_flag(parser, "let the tables replace files that no sweep wrote")
    add_config_flags(parser, required=False)
    return parser
