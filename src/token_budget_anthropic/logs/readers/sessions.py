"""The logs of Claude Code and of pi, whose lines form a tree of messages. Each branch is one conversation."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ...core.values import Json, dig
from . import pi
from .bodies import read_body, read_time
from .sample import Answer, Sample, error_body
from .transcripts import transcript

_SESSION_KEYS = {"parentUuid", "leafUuid", "sessionId", "session_id", "messageId"}
_ERROR = re.compile(r"API Error: (?P<status>\d{3}) *(?P<body>.*)|Prompt is too long.*", re.DOTALL)


def is_session_line(value: Any) -> bool:
    """Return whether a value is a line of a Claude Code or pi log."""
    if type(value) is not dict or "type" not in value or value.keys() & {"request", "response", "role"}:
        return False
    has_message = value["type"] in ("user", "assistant", "message") and "message" in value
    is_from_pi = value["type"] in pi.LINE_TYPES and value["type"] != "message"
    return has_message or is_from_pi or bool(value.keys() & _SESSION_KEYS)


@dataclass(eq=False)
class _Node:
    """A message, or a call that failed. A node that the API gave has an `answer`."""

    parent: "_Node | None"
    role: str  # empty for the root and for a failure, which are never sent
    content: list[Any]
    answer: Answer | None = None
    results: "_Node | None" = None  # of its calls, wherever in the file their lines were
    children: "list[_Node]" = field(default_factory=list)

    def path(self) -> "list[_Node]":
        """Return the nodes from the root down to this one."""
        nodes = [self]
        while nodes[-1].parent:
            nodes.append(nodes[-1].parent)
        return nodes[::-1]

    def extend(self, blocks: list[Any]) -> None:
        """Add the blocks that the message does not have yet.

        A resumed log repeats lines, so a block is taken once.
        """
        self.content += [block for block in blocks if block not in self.content]


class Session:
    """Takes a file's lines in order, and then gives its conversations."""

    def __init__(self) -> None:
        self._root = _Node(parent=None, role="", content=[])
        self._nodes: list[_Node] = []
        self._lines: dict[str, _Node] = {}  # by uuid: the last message as of that line
        self._latest: dict[str, _Node] = {}  # by agent, for a line whose parent is not in the file
        self._replies: dict[str, _Node] = {}  # by the reply's id
        self._calls: dict[str, _Node] = {}  # by the call's id
        self._pi = pi.Translator()

    def add(self, line: Json) -> bool:
        """Add a line of either program to the tree, and return whether it holds a message."""
        is_from_pi = line["type"] in pi.LINE_TYPES or "parentId" in line
        added = [self._add(each) for each in (self._pi.translate(line) if is_from_pi else [line])]
        return any(added)

    def _add(self, line: Json) -> bool:
        """Put a line into the tree under its parent, and return whether it holds a message."""
        agent = f"{bool(line.get('isSidechain'))} {line.get('agentId')} {line.get('parent_tool_use_id')}"
        node = self._lines.get(str(line.get("parentUuid"))) or self._latest.get(agent, self._root)
        if line.get("isCompactSummary") or line.get("parentUuid", "absent") is None:
            node = self._root
        content = dig(line, ("message", "content"))
        blocks = [{"type": "text", "text": content}] if type(content) is str else content
        if type(blocks) is list and line["type"] == "user":
            node = self._add_user_blocks(node.results or node, blocks)
        elif type(blocks) is list and line["type"] == "assistant":
            node = self._add_reply_blocks(node.results or node, blocks, line)
        if "uuid" in line:
            self._lines[str(line["uuid"])] = node
        self._latest[agent] = node
        return type(blocks) is list

    def conversations(self, name: str) -> Iterator[Sample]:
        """Yield a transcript for each branch of the tree, in the order in which they began.

        A call that two branches share counts once, for the branch that went on longest.
        """
        order = {node: at for at, node in enumerate(self._nodes)}
        branches: list[tuple[int, list[Json], list[Answer]]] = []
        taken: set[_Node] = set()
        for last in [node for node in reversed(self._nodes) if node.answer] or self._nodes[-1:]:
            if last in taken:
                continue
            while last.children:
                last = last.children[-1]
            messages: list[Json] = []
            answers = []
            path = last.path()
            for node in path:
                if node.answer and node not in taken:
                    answers.append(node.answer._replace(length=len(messages)))
                if node.role:
                    messages.append({"role": node.role, "content": node.content})
            branches.append((min(order[node] for node in path[1:] if node not in taken), messages, answers))
            taken.update(path)
        for at, (_, messages, answers) in enumerate(sorted(branches, key=lambda branch: branch[0]), 1):
            yield transcript(f"{name}#{at}" if len(branches) > 1 else name, messages, answers)

    def _add_user_blocks(self, parent: _Node, blocks: list[Any]) -> _Node:
        """Add a user's blocks, and return their node. Results of the same reply's calls share one node."""
        ids = (str(block["tool_use_id"]) for block in blocks if dig(block, ("tool_use_id",)))
        if caller := next((self._calls[id] for id in ids if id in self._calls), None):
            caller.results = caller.results or self._add_node(caller, "user", [])
            caller.results.extend(blocks)
            caller.results.content.sort(key=lambda block: not dig(block, ("tool_use_id",)))
            return caller.results
        repeated = (node for node in parent.children if node.role == "user" and node.content == blocks)
        return next(repeated, None) or self._add_node(parent, "user", blocks)

    def _add_reply_blocks(self, parent: _Node, blocks: list[Any], line: Json) -> _Node:
        """Add a line of a reply, or of an error in its place, and return its node. Replies may span lines."""
        message, time = line["message"], read_time(line.get("timestamp"))
        if message.get("model") == "<synthetic>":  # the client wrote it, perhaps to report an error
            if not (error := _ERROR.match(str(dig(blocks[0], ("text",))) if blocks else "")):
                return parent
            body = read_body(error["body"], "")
            body = body if dig(body, ("error",)) else error_body(error["body"] or error[0])
            return self._add_node(
                parent, "", [], Answer(length=0, body=body, time=time, status=int(error["status"] or 400))
            )
        id = str(message.get("id") or len(self._nodes))
        node = self._replies[id] = self._replies.get(id) or self._add_node(parent, "assistant", [])
        node.extend(blocks)
        began = node.answer.time if node.answer else time
        if not line.get("isRepeated"):  # pi repeats the latest replies after a summary
            node.answer = Answer(length=0, body={**message, "content": node.content}, time=began)
        self._calls.update({str(block["id"]): node for block in blocks if dig(block, ("id",))})
        return node

    def _add_node(self, parent: _Node, role: str, content: list[Any], answer: Answer | None = None) -> _Node:
        node = _Node(parent, role, content, answer)
        parent.children.append(node)
        self._nodes.append(node)
        return node
