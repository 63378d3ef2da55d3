"""A chat back end with a monthly cap for each user. It stores plain messages, and the library does the rest.

Run `python web_chat.py`, and send JSON to http://127.0.0.1:8000/USER/CHAT:

    POST {"text": "Hello."}           says something
    POST {"text": "Hi.", "at": 2}     edits the message at that position, and drops those after it
    POST {"at": 3}                    regenerates the reply at that position
    DELETE                            deletes the chat; what it cost stays on the user's account

Each answer says what the user has spent this month, and which messages the model no longer sees.
It has no sign-in, so it listens on this machine only.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import date
from typing import Any
from wsgiref.simple_server import make_server
from wsgiref.types import StartResponse, WSGIEnvironment

import anthropic

from token_budget_anthropic import CostExceededError, TokenBudgetError
from token_budget_anthropic.middleware import BudgetMiddleware

DOLLARS_A_MONTH = 5.00

# Any number of workers can share this file. For several machines, give a Redis URL.
budgets = BudgetMiddleware(max_tokens=20_000, store="budgets.db")
client = anthropic.Anthropic(middleware=[budgets])


@contextmanager
def database() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect("chats.db")) as db, db:
        db.execute("PRAGMA secure_delete = ON")
        db.execute("CREATE TABLE IF NOT EXISTS chats (id TEXT PRIMARY KEY, messages TEXT)")
        yield db


def say(user: str, chat: str, text: str | None = None, at: int | None = None) -> dict[str, Any]:
    account = f"{user}/{date.today():%Y-%m}"  # a new account each month starts the cap again
    with database() as db:
        (saved,) = db.execute("SELECT messages FROM chats WHERE id = ?", [chat]).fetchone() or ["[]"]
        messages = json.loads(saved)[:at] + ([] if text is None else [{"role": "user", "content": text}])
        if not messages or messages[-1]["role"] != "user":
            raise ValueError("there is no message of the user's to answer")
        with budgets.scope(chat, account=account, max_cost=DOLLARS_A_MONTH):
            reply = client.messages.create(model="claude-opus-5-6", max_tokens=4096, messages=messages)
        messages.append({"role": "assistant", "content": reply.to_dict()["content"]})
        db.execute("REPLACE INTO chats VALUES (?, ?)", [chat, json.dumps(messages)])
    status = budgets.status(chat)
    return {
        "at": len(messages) - 1,
        "text": "".join(block.text for block in reply.content if block.type == "text"),
        "no_longer_seen": status.removed if status else [],
        "spent": budgets.usage(account).cost,
    }


def delete(chat: str) -> dict[str, Any]:
    budgets.forget(chat)
    with database() as db:
        db.execute("DELETE FROM chats WHERE id = ?", [chat])
    return {"deleted": chat}


def app(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    try:
        chat = environ["PATH_INFO"].strip("/")
        user, _ = chat.split("/")
        if environ["REQUEST_METHOD"] == "DELETE":
            status, answer = "200 OK", delete(chat)
        else:
            asked = json.loads(environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0)))
            status, answer = "200 OK", say(user, chat, **asked)
    except CostExceededError as error:
        status, answer = "402 Payment Required", {"error": str(error)}
    except (TypeError, ValueError, TokenBudgetError) as error:
        status, answer = "400 Bad Request", {"error": str(error)}
    start_response(status, [("content-type", "application/json")])
    return [json.dumps(answer).encode()]


if __name__ == "__main__":
    make_server("127.0.0.1", 8000, app).serve_forever()
