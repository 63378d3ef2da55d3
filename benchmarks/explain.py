"""Time `token-budget explain`, `count` and `lint` against parsing the same log.

    python benchmarks/explain.py [REQUESTS]

Each log is one scripted conversation, and every request holds its whole history; the transcript holds each
message once. Both sides run as a new process with compiled bytecode, and are timed in CPU seconds, start-up
included. For a file under 10 MB, the best of five runs counts.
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


def measure(log, *arguments):
    """Return a process's CPU seconds and its peak memory in MB."""
    runs = []
    for _ in range(5 if log.stat().st_size < 10 * 2**20 else 1):
        process = subprocess.Popen(
            [sys.executable, *arguments, log], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        )
        if errors := process.stderr.read():
            sys.exit(errors.decode())
        used = os.wait4(process.pid, 0)[2]
        runs.append((used.ru_utime + used.ru_stime, used.ru_maxrss / 1024))
    return min(runs)


def main(requests=600):
    print("| Log | File | Parse | `explain` | `count` | `lint` | Memory |\n|---|--:|--:|--:|--:|--:|--:|")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    logs = {
        "ten requests": exchanges(10, 50, ""),
        "a hundred requests": exchanges(100, 250, ""),
        "a transcript": transcript(requests),
        **{name: exchanges(requests, *shape) for name, shape in LOGS.items()},
    }
    for name, entries in logs.items():
        with TemporaryDirectory() as folder:
            log = Path(folder, "log.jsonl")
            with log.open("w", encoding="utf-8") as file:
                file.writelines(json.dumps(entry) + "\n" for entry in entries)
            parse, _ = measure(log, "-c", PARSE)
            runs = [measure(log, "-m", "token_budget_anthropic", command) for command in COMMANDS]
            ratios = " | ".join(f"{seconds / parse:.1f}x" for seconds, _ in runs)
            size, memory = log.stat().st_size / 2**20, max(memory for _, memory in runs)
            print(f"| {name} | {size:.1f} MB | {parse:.2f} s | {ratios} | {memory:.0f} MB |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
