"""Time `token-budget explain`, `count` and `lint` against parsing the same log.

    python benchmarks/explain.py [REQUESTS] [LOG]...

Each log that it writes is one scripted conversation, and every request holds its whole history; the
transcript holds each message once. A LOG is a JSON Lines file of your own, which is timed too. Both sides run
as a new process with compiled bytecode, and are timed in CPU seconds, start-up included. They take turns, and
the best of nine runs counts, or of three for a file over 10 MB.
"""

import json
import os
import random
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

COMMANDS = ("explain", "count", "lint")
PARSE = "import json, sys\nfor line in open(sys.argv[1], encoding='utf-8'): json.loads(line)"
WORDS = "def return self value parser token index if else for in None error result".split()  # noqa: SIM905
LOGS = {  # words in each message, what goes wrong, and whether it is a chat with no tools
    "short chat messages, and a clock": (20, "clock", True),
    "short results": (5, ""),
    "long results": (250, ""),
    "a clock in the system prompt": (50, "clock"),
    "a sliding window": (50, "sliding"),
    "thinking that the model drops": (50, "thinking"),
    "rejected from the tenth request": (50, "rejected"),
}


def exchanges(requests, words, fault, chat=False):
    rng, messages, cached = random.Random(0), [{"role": "user", "content": "Port the parser."}], 0
    rules = " ".join(rng.choices(WORDS, k=2000))
    for turn in range(requests):
        request = {"model": "claude-opus-5-6", "max_tokens": 1000, "cache_control": {"type": "ephemeral"}}
        request["model"] = "claude-sonnet-4-5" if fault == "thinking" else request["model"]
        request["system"] = f"It is {turn if fault == 'clock' else 0} past noon. {rules}"
        request["messages"] = messages[:1] + messages[1:][-requests:] if fault == "sliding" else messages
        total = 2000 + len(request["messages"]) * (30 + words // 2)
        read = 0 if fault == "clock" or len(request["messages"]) < len(messages) else cached
        usage = {
            "input_tokens": 0,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": total - read,
        }
        call = {"type": "tool_use", "id": f"toolu_{turn}", "name": "read", "input": {"path": f"{turn}.py"}}
        call["caller"] = {"type": "direct"}
        said = " ".join(rng.choices(WORDS, k=words))
        content = [{"type": "text", "text": said} if chat else call]
        if fault == "thinking":
            content.insert(0, {"type": "thinking", "thinking": said, "signature": f"authored{turn}"})
        response = {"type": "message", "content": content, "usage": usage | {"output_tokens": 40}}
        if fault == "rejected" and turn >= 9:
            error = {
                "type": "invalid_request_error",
                "message": f"prompt is too long: {total} tokens > 9 maximum",
            }
            response = {"type": "error", "error": error}
        yield {"time": 1798891200 + turn, "request": request, "response": response}
        text, cached = " ".join(rng.choices(WORDS, k=words)), total
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": text}
        messages += [
            {"role": "assistant", "content": said if chat else content},
            {"role": "user", "content": text if chat else [result]},
        ]


def transcript(turns):
    """Yield the lines of a Claude Code log."""
    for turn, exchange in enumerate(exchanges(turns, 1000, "")):
        reply = exchange["response"] | {"id": f"msg_{turn}", "model": exchange["request"]["model"]}
        yield {"type": "user", "message": exchange["request"]["messages"][-1]}
        yield {"type": "assistant", "message": reply, "timestamp": exchange["time"]}


def with_tools(entries):
    """Give each request twenty long tool definitions, as coding agents have."""
    rng = random.Random(0)
    schema = {"type": "object", "properties": {"path": {"type": "string"}}}
    tools = [
        {"name": f"tool_{n}", "description": " ".join(rng.choices(WORDS, k=500)), "input_schema": schema}
        for n in range(20)
    ]
    return (entry | {"request": entry["request"] | {"tools": tools}} for entry in entries)


def run(*arguments):
    """Return a process's CPU seconds and its peak memory in MB."""
    process = subprocess.Popen(
        [sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    errors = process.stderr.read()
    _, status, used = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 1) or b"Traceback" in errors:
        sys.exit(errors.decode())
    return used.ru_utime + used.ru_stime, used.ru_maxrss / 1024


def best_of(rounds, programs):
    """Run the programs in turn, so that a busy moment slows them alike. Return each one's best run."""
    runs = [[run(*program) for program in programs] for _ in range(rounds)]
    return [min(each) for each in zip(*runs, strict=True)]


def print_row(name, log):
    size = log.stat().st_size / 2**20
    commands = [("-m", "token_budget_anthropic", command, log) for command in COMMANDS]
    (parse, _), *runs = best_of(9 if size < 10 else 3, [("-c", PARSE, log), *commands])
    ratios = " | ".join(f"{seconds / parse:.1f}x" for seconds, _ in runs)
    memory = max(memory for _, memory in runs)
    print(f"| {name} | {size:.1f} MB | {parse:.2f} s | {ratios} | {memory:.0f} MB |", flush=True)


def main(requests=600, *own_logs):
    print("| Log | File | Parse | `explain` | `count` | `lint` | Memory |\n|---|--:|--:|--:|--:|--:|--:|")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    logs = {
        "ten requests": exchanges(10, 50, ""),
        "a hundred requests": exchanges(100, 250, ""),
        "a hundred requests, with twenty tools": with_tools(exchanges(100, 250, "")),
        **{name: exchanges(int(requests), *shape) for name, shape in LOGS.items()},
        "a transcript": transcript(int(requests)),
    }
    for name, entries in logs.items():
        with TemporaryDirectory() as folder:
            log = Path(folder, "log.jsonl")
            with log.open("w", encoding="utf-8") as file:
                file.writelines(json.dumps(entry) + "\n" for entry in entries)
            print_row(name, log)
    for log in map(Path, own_logs):
        print_row(log.name, log)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as the commands set it
    (bare, _), (loaded, _) = best_of(9, [("-c", "import json"), ("-c", "import json, click, numpy")])
    print(
        f"\nImporting click and numpy alone takes {loaded / bare:.1f} times as long as parsing an empty file."
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
