"""Runs real client packages through `token-budget serve`.

Usage: python scripts/try_clients.py FOLDER [NAME]...

Each package is installed under FOLDER, the first time. Its agent then reads files for many times the budget,
streamed and not, against the tests' stand-in server on a loopback port. It needs Node for TypeScript.
"""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from build import prose, text, th  # noqa: E402
from proxies import NO_TELEMETRY, command  # noqa: E402
from server.upstream import serving  # noqa: E402

TURNS, BUDGET, LEAST_CACHED = 100, 30_000, 0.85
PYTHON_CLIENTS = {  # the folder of its environment, what to install, and the agent with its flags
    "anthropic-0": ("anthropic-0", "anthropic<1", "anthropic_agent.py"),
    "anthropic-1": ("anthropic-1", "anthropic>=1,<2", "anthropic_agent.py"),
    "anthropic-2": ("anthropic-2", "anthropic>=2,<3", "anthropic_agent.py"),
    "litellm": ("litellm", "litellm", "litellm_agent.py"),
    "litellm-chat": ("litellm", "litellm", "litellm_agent.py", "--chat"),
    "crewai": ("crewai", "crewai[anthropic]", "crewai_agent.py"),
}


def install(name, folder):
    """Return the command that runs a client's agent on the task."""
    if name == "typescript":
        home = shutil.copytree(ROOT / "examples/typescript", folder / name, dirs_exist_ok=True)
        if not (home / "node_modules").exists():
            subprocess.run(["npm", "install", "--silent"], cwd=home, check=True)
        return [home / "node_modules/.bin/tsx", home / "agent.ts", "The task."]
    home, requirement, agent, *flags = PYTHON_CLIENTS[name]
    python, installed = folder / home / "bin/python", folder / home / "installed"
    if not installed.exists():
        subprocess.run([sys.executable, "-m", "venv", folder / home], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", requirement], check=True)
        installed.touch()
    return [python, ROOT / "scripts/clients" / agent, "The task.", *flags]


def run(agent, work):
    """Return the run's figures, and what went wrong with it, if anything."""
    with serving() as upstream, socket.socket() as nowhere:
        nowhere.bind(("127.0.0.1", 0))  # takes no connection, so a package cannot call home through it

        def script(_):
            turn = len(upstream.log)
            call = {
                "type": "tool_use",
                "id": f"toolu_{turn}",
                "name": "read_file",
                "input": {"path": f"{turn}.txt"},
            }
            return [th(), text(f"Step {turn}."), call] if turn < TURNS - 1 else [text("All done.")]

        upstream.script = script
        with command(upstream.url, work / "output", "--max-tokens", BUDGET) as (_, url):
            environment = NO_TELEMETRY | {
                "PATH": os.environ["PATH"],
                "HOME": str(work),
                "ANTHROPIC_API_KEY": "unused",
                "ANTHROPIC_BASE_URL": url,
                "HTTPS_PROXY": f"http://127.0.0.1:{nowhere.getsockname()[1]}",
                "NO_PROXY": "127.0.0.1",
            }
            done = subprocess.run(agent, cwd=work, env=environment, input="", capture_output=True, text=True)
    if "All done." not in done.stdout or len(upstream.log) != TURNS:
        return (
            f"{len(upstream.log)} requests",
            f"it did not finish:\n{done.stdout[-1000:]}{done.stderr[-2000:]}",
        )
    printed = (work / "output").read_text()
    total, read = map(sum, zip(*upstream.log, strict=True))
    cuts, largest = printed.count("cut:"), max(upstream.log)[0]
    checks = {
        "a request was refused": not upstream.refusals,
        "a request was over the budget": largest <= BUDGET,
        "nothing was cut": cuts,
        "too little was cached": read / total >= LEAST_CACHED,
        "the bill differs from the server's": f" requests, {total:,} in" in printed,
        "the proxy warned": not re.search("warning|error|broken off", printed),
    }
    figures = f"{cuts} cuts, at most {largest:,} tokens, {read / total:.1%} cached"
    return figures, "; ".join(problem for problem, holds in checks.items() if not holds)


def main(folder, *names):
    has_failed = False
    os.environ["NO_PROXY"] = "127.0.0.1"
    for name in names or (*PYTHON_CLIENTS, "typescript"):
        agent = install(name, Path(folder).resolve())
        for flags in ([], ["--stream"]):
            with tempfile.TemporaryDirectory() as work:
                for turn in range(TURNS):
                    Path(work, f"{turn}.txt").write_text(prose(600, f"{turn}.txt"))
                figures, problem = run([*agent, *flags], Path(work))
            print(f"{name:13} {'streamed' if flags else 'whole':9} {figures}: {problem or 'ok'}", flush=True)
            has_failed |= bool(problem)
    return has_failed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
