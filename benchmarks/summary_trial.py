"""Do summaries help? Models write, answer and grade, through files.

Usage: python benchmarks/summary_trial.py TRANSCRIPTS WORK --runs NAME...

Run it again and again with the same arguments. Each time it lists the files `X.task.txt` in WORK that still
need an `X.answer.txt`. Give each task to a model that has seen nothing else. The tasks come in three stages:

1. `summary-N`: the request for a summary, as the library sends it. Each run waits for one at a time.
2. `quiz-A` and `quiz-B`: the run's last request, with and without summaries, and the questions.
3. `grade`: the right answers beside both models' answers, shuffled for each question.

When all are answered, it prints the score. See `quiz.py` for TRANSCRIPTS.
"""

import argparse
import json
import random
import re
from collections import Counter
from pathlib import Path

from memory import MODEL
from quiz import blocks_of, last_request, read_quiz, texts_in

from token_budget_anthropic import TokenBudget
from token_budget_anthropic.engine.cut.model_summaries import model_summaries

ARMS = ("default cut", "with summaries")
SUMMARY = (
    "You are the assistant in the conversation below. Write your reply to its last message, and no more."
)
QUIZ = (
    "You are the assistant in the conversation below. Answer the questions that follow it, from the"
    ' conversation alone. Write one line for each: its number, a full stop, and the answer or "unknown".'
)
GRADE = (
    "Grade the answers X and Y to each question. One is right if it gives the core of the reference and"
    ' does not contradict it. Write one line for each question, such as "3. X right, Y wrong".'
)


class Waiting(Exception):
    """Tasks need their answers before the trial can go on."""


def answers_to(folder, tasks):
    """Write out these tasks, by name. Return their answers, or raise `Waiting` with those that lack one."""
    folder.mkdir(parents=True, exist_ok=True)
    waiting = []
    for name, text in tasks.items():
        task = folder / f"{name}.task.txt"
        if not (folder / f"{name}.answer.txt").exists():
            task.write_text(text, "utf-8")
            waiting.append(task)
        elif task.read_bytes().decode() != text:
            raise SystemExit(f"{task} was answered for other code or options. Use a new folder.")
    if waiting:
        raise Waiting(*waiting)
    return [(folder / f"{name}.answer.txt").read_text("utf-8") for name in tasks]


def as_text(messages):
    parts = []
    for message in messages:
        parts.append(f"\n======== {message['role']} ========")
        for block in blocks_of(message):
            if "input" in block:
                parts.append(f"[call to {block['name']}] {json.dumps(block['input'], ensure_ascii=False)}")
            elif "tool_use_id" in block:
                parts += [
                    "[tool result, failed]" if block.get("is_error") else "[tool result]",
                    *texts_in(block),
                ]
            else:
                parts += texts_in(block)
    return "\n".join(parts) + "\n"


def numbered(text, count, path):
    found = {int(number): rest for number, rest in re.findall(r"^(\d+)\. +(.*)", text, re.MULTILINE)}
    if lacking := [number for number in range(1, count + 1) if number not in found]:
        raise SystemExit(f"An answer in {path} has no line for {lacking}.")
    return [found[number] for number in range(1, count + 1)]


def cut_requests(history, window, folder):
    """Return the last request of each arm, and how many summaries were written."""
    asked = []

    async def ask(request):
        asked.append(request)
        (answer,) = answers_to(
            folder, {f"summary-{len(asked)}": f"{SUMMARY}\n{as_text(request['messages'])}"}
        )
        return {"content": [{"type": "text", "text": answer}]}

    def trimmer(strategy):
        budget = TokenBudget(window, strategy=strategy)
        return lambda messages: budget.fit({"model": MODEL, "max_tokens": 1, "messages": messages})[
            "messages"
        ]

    strategies = None, model_summaries(ask, lambda _, message: print(f"{folder.name}: {message}"))
    return {
        arm: last_request(history, trimmer(each)) for arm, each in zip(ARMS, strategies, strict=True)
    }, len(asked)


def wrong_answers(history, questions, window, folder):
    """Return, for each arm, how many questions of one run were answered wrongly."""
    requests, summaries = cut_requests(history, window, folder)
    shuffler, count = random.Random(folder.name), len(questions)

    listed = "\n".join(f"{number}. {each['question']}" for number, each in enumerate(questions, 1))
    arms = shuffler.sample(ARMS, 2)
    quizzes = {
        f"quiz-{letter}": f"{QUIZ}\n{as_text(requests[arm])}\n======== questions ========\n{listed}\n"
        for letter, arm in zip("AB", arms, strict=True)
    }
    given = {
        arm: numbered(text, count, folder)
        for arm, text in zip(arms, answers_to(folder, quizzes), strict=True)
    }

    orders = [shuffler.sample(ARMS, 2) for _ in questions]
    sheet = "".join(
        f"\n{at + 1}. {each['question']}\nReference: {each['answer']}\nX: {given[x][at]}\nY: {given[y][at]}\n"
        for at, (each, (x, y)) in enumerate(zip(questions, orders, strict=True))
    )
    (grades,) = answers_to(folder, {"grade": f"{GRADE}\n{sheet}"})
    wrong = Counter(dict.fromkeys(ARMS, 0))
    for order, line in zip(orders, numbered(grades, count, folder), strict=True):
        if not (verdicts := re.match(r"X (right|wrong), Y (right|wrong)", line)):
            raise SystemExit(f"A grade in {folder} cannot be read: {line}")
        wrong.update(arm for arm, verdict in zip(order, verdicts.groups(), strict=True) if verdict == "wrong")
    print(f"{folder.name}: {summaries} requests for summaries; wrong of {count}: {dict(wrong)}")
    return wrong


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("transcripts", type=Path, help="a folder of real runs, with questions.json")
    parser.add_argument("work", type=Path, help="a folder for the tasks and their answers")
    parser.add_argument("--runs", nargs="+", required=True, help="the names of the runs to use")
    parser.add_argument("--window", type=int, default=30_000, help="in tokens")
    args = parser.parse_args()
    runs = {name: run for name, *run in read_quiz(args.transcripts)}
    if unknown := set(args.runs) - runs.keys():
        parser.error(f"no questions for {sorted(unknown)}")
    wrong, waiting = Counter(), []
    for name in args.runs:
        try:
            wrong.update(wrong_answers(*runs[name], args.window, args.work / name))
        except Waiting as tasks:
            waiting += tasks.args
    if waiting:
        print("To be answered:", *waiting, sep="\n")
    else:
        print(f"Wrong of {sum(len(runs[name][1]) for name in args.runs)}, model-graded: {dict(wrong)}")


if __name__ == "__main__":
    main()
