"""`--help`, with its options under headings."""

import click

_OTHER = "Other options"
_HEADINGS = {
    "What to work on": (
        *("command", "files", "prompt", "patch", "also", "reject", "holdout", "base", "update_tests"),
        *("history", "mode", "limit", "part", "clones", "program"),
    ),
    "The model": (
        *("server", "model", "thinking_tokens", "temperature", "context_tokens", "parallel"),
        *("device", "precision", "reward_model"),
    ),
    "The result": (
        *("apply", "no_apply", "branch", "push", "pull_request", "suggest", "only_solved", "min_confidence"),
        *("watch", "verbose", "as_json", "plot", "out"),
    ),
    "The search": (
        *("time_limit", "attempts", "generators", "strategy", "strategies", "priors"),
        *("tokens", "reward", "keep_going", "share_work"),
    ),
    "Where the tests run": ("sandbox", "env", "include", "ports", "network"),
    "Several machines": ("ray", "workers", "sandbox_workers"),
}


class GroupedOptions(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
        rows = {param.name: row for param in options if (row := param.get_help_record(ctx))}
        sections = {title: [rows.pop(name) for name in names if name in rows] for title, names in _HEADINGS.items()}
        sections[_OTHER] = list(rows.values())
        for title, section in sections.items():
            if section:
                with formatter.section(title):
                    formatter.write_dl(section)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Show the epilog's lines as examples, without wrapping them."""
        if self.epilog:
            with formatter.section("Examples"):
                for line in self.epilog.strip().splitlines():
                    formatter.write(f"  {line}\n")
