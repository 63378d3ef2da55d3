"""A chat back end on SQLite, with edit and regenerate. It stores plain messages and knows nothing of budgets.

Run `python web_chat.py`, and POST JSON to http://127.0.0.1:8000/CHAT_ID:

    {"text": "Hello."}             says something
    {"text": "Hi.", "at": 2}       edits the message at that position, and drops those after it
    {"at": 3}                      regenerates the reply at that position

It has no sign-in, so it listens on this machine only.
"""

import json
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from typing import Any
from wsgiref.simple_server import make_server
from wsgiref.types import StartResponse, WSGIEnvironment

import anthropic

from token_budget_anthropic import TokenBudgetError
from token_budget_anthropic.middleware import BudgetMiddleware

# With several workers, give them one `store=`, such as a diskcache.Cache.
client = anthropic.Anthropic(middleware=[BudgetMiddleware(max_tokens=20_000)])


def chat(id: str, text: str | None = None, at: int | None = None) -> dict[str, Any]:
    with closing(sqlite3.connect("chats.db")) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS chats (id TEXT PRIMARY KEY, messages TEXT)")
        (saved,) = db.execute("SELECT messages FROM chats WHERE id = ?", [id]).fetchone() or ["[]"]
        messages = json.loads(saved)[:at] + ([] if text is None else [{"role": "user", "content": text}])
        reply = client.messages.create(model="claude-opus-5-6", max_tokens=4096, messages=messages)
        messages.append({"role": "assistant", "content": reply.to_dict()["content"]})
        db.execute("REPLACE INTO chats VALUES (?, ?)", [id, json.dumps(messages)])
    return {"at": len(messages) - 1, "text": "".join(b.text for b in reply.content if b.type == "text")}


def app(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    try:
        asked = json.loads(environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0)))
        status, answer = "200 OK", chat(environ["PATH_INFO"], **asked)
    except (TypeError, ValueError, TokenBudgetError) as error:
        status, answer = "400 Bad Request", {"error": str(error)}
    start_response(status, [("content-type", "application/json")])
    return [json.dumps(answer).encode()]


if __name__ == "__main__":
    make_server("127.0.0.1", 8000, app).serve_forever()
