from typing import Annotated

import typer

from fedaudit.cli.options import analyses_in


def plan(
    sizes: Annotated[list[int], typer.Argument(metavar="SIZES", help="The number of participants at each site.")],
    epsilon: Annotated[float, typer.Option(help="What one run may spend.")],
    delta: Annotated[float, typer.Option(help="As under [dp] in the study.")] = 1e-5,
    honest_nodes: Annotated[
        int, typer.Option(min=1, help="Share the noise, and trust this many nodes. With 1, the noise is local.")
    ] = 1,
    feature_sets: Annotated[int, typer.Option(min=1, max=100, help="How many the study audits.")] = 1,
    columns: Annotated[int, typer.Option(min=1, help="Those of a feature set.")] = 1000,
    only: Annotated[str | None, typer.Option(metavar="ANALYSIS,...", help="The study's analyses, if not all.")] = None,
) -> None:
    """Say what a differentially private study could find, before any budget is spent.

    It takes one site on each node, and a diagnosis of two equally common levels.

    Example: fedaudit plan 80 120 60 200 --epsilon 2 --honest-nodes 3
    """
    import textwrap

    from fedaudit.analyses.private_plan import describe_outlook
    from fedaudit.config.base import validate
    from fedaudit.config.policy import Policy
    from fedaudit.config.study import Study
    from fedaudit.disclosure.dp.promise import promise
    from fedaudit.errors import InputError

    if len(sizes) < 2 or min(sizes) < 1:
        raise InputError("Give the number of participants at each of two or more sites, as in: 80 120 60")
    if honest_nodes > len(sizes):
        raise InputError(f"--honest-nodes is {honest_nodes}, but there are only {len(sizes)} sites.")
    terms = {
        "features": [f"set {number}" for number in range(feature_sets)],
        "analyses": analyses_in(only),
        "variables": {"diagnosis": {"levels": ["control", "patient"]}},
        "covariates": [],
        "nodes": {str(number): {"sites": [str(number)], "key": str(number)} for number in range(len(sizes))},
        "dp": {"epsilon": epsilon, "delta": delta, "noise": "shared" if honest_nodes > 1 else "local"},
    }
    study = validate(Study, terms, None)
    paragraphs = [
        " ".join(promise(study, Policy(honest_nodes=honest_nodes))),
        *describe_outlook(study, sizes, columns, saving=honest_nodes),
        "These are approximations, for each feature set, from the sizes alone.",
    ]
    typer.echo("\n\n".join(textwrap.fill(paragraph, 100) for paragraph in paragraphs))
