"""`sayso policy`: test a policy file."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from sayso.cli.commands.policy_suggest import suggest_policy_rules
from sayso.cli.options import JsonOption, PolicyOption, create_command_group, create_option
from sayso.cli.output import print_json, print_lines
from sayso.cli.target import load_agent
from sayso.guard import InputError, format_count

app = create_command_group()


@app.callback()
def declare_group() -> None:
    """Test a policy, and get rules suggested."""


@app.command("check")
def check_policy(
    file: Annotated[Path | None, typer.Argument(help="The policy.  [default: policy.toml]")] = None,
    policy: PolicyOption = None,
    tool: Annotated[str | None, create_option("NAME", "Explain a call of this tool.")] = None,
    args: Annotated[str | None, create_option("JSON", "That call's arguments.")] = None,
    user: Annotated[str | None, create_option("NAME", "The user of that call's thread.")] = None,
    app: Annotated[
        str | None, create_option("FILE.py:NAME", "An agent whose tools the policy must name.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Run the examples beside the rules and name dead rules, or explain one call.

    Exits with 1 if an example fails or a rule can never decide a call.
    """
    from sayso.guard import Policy, check_policy_file, explain_call

    if file and policy:
        raise InputError("name the policy once, either as FILE or with --policy")
    if tool is None and (args is not None or user is not None):
        raise InputError("--args and --user describe a call; name its tool with --tool")
    path = file or policy or Path("policy.toml")
    if app is None:
        loaded_policy, schemas = Policy.load(path), None
    else:
        # Loading `app` first makes the modules beside it importable as predicates.
        with load_agent(app) as agent:
            loaded_policy = Policy.load(path)
            config = agent.config.copy_with(policy=loaded_policy)
        config.validate_policy_names()
        schemas = config.input_schemas
    if tool is not None:
        explanation = explain_call(loaded_policy, tool, _parse_args(args), user or "", schemas)
        if as_json:
            print_json(explanation)
        else:
            print_lines(f"{tool}: {explanation.describe_decision()}.", *map(str, explanation.rules))
        return
    result = check_policy_file(path, schemas)
    if as_json:
        print_json(result)
    else:
        print_lines(
            *map(str, (*result.failures, *result.dead_rules)),
            f"{path}: {format_count(result.rule_count, 'rule')}, {len(result.dead_rules)} dead; "
            f"{format_count(result.example_count, 'example')}, {len(result.failures)} failed.",
        )
    if result.failures or result.dead_rules:
        raise typer.Exit(1)


app.command("suggest")(suggest_policy_rules)


def _parse_args(text: str | None) -> dict[str, Any]:
    try:
        args = json.loads("{}" if text is None else text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"--args is not valid JSON: {error}") from None
    if not isinstance(args, dict):
        raise InputError('--args must be a JSON object, as in {"command": "ls"}')
    return args
