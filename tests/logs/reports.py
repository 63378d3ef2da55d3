"""The JSON reports of `explain` and `replay`, on a recorder's log, a list of records, or a text."""

import json

from click.testing import CliRunner

from token_budget_anthropic.cli import main


def explain(log, *options):
    report, status = _run("explain", log, options)
    assert status == (not report["ok"])
    assert not (report["ok"] and report["causes"] + report["unexplained"])
    return report


def replay(log, *windows, status=0):
    report, found = _run("replay", log, [f"--window={window}" for window in windows])
    assert found == status
    return report


def causes(report):
    assert report["unexplained"] == []
    return [cause["cause"] for cause in report["causes"]]


def rows_of(report):
    return [row for conversation in report["conversations"] for row in conversation["requests"]]


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def _run(command, log, options):
    content = log.text() if hasattr(log, "text") else log if isinstance(log, str) else lines(*log)
    result = CliRunner().invoke(
        main, [command, "--json", *map(str, options)], content, catch_exceptions=False
    )
    assert result.exit_code != 2, result.stderr
    return json.loads(result.stdout), result.exit_code
