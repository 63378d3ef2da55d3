"""A part that no spec knows may hold media. That is not text, to count or to shorten."""

import json
import random
from base64 import b64encode

import pytest
from build import A, U, prose

import token_budget_anthropic as tba

BYTES = random.Random(0).randbytes(200_000)
DATA = b64encode(BYTES).decode()
SOUND = {"type": "sound", "source": {"type": "base64", "media_type": "audio/wav", "data": DATA}}
PARTS = [
    ("openai", {"type": "audio_url", "audio_url": {"url": f"data:audio/wav;base64,{DATA}"}}),
    ("openai", {"type": "image_embeds", "image_embeds": DATA}),
    ("converse", {"guardContent": {"image": {"format": "png", "source": {"bytes": BYTES}}}}),
    ("anthropic", SOUND),
]


@pytest.mark.parametrize(("format", "part"), PARTS, ids=range(len(PARTS)))
@pytest.mark.parametrize("budget", [4000, 100_000])
def test_it_is_counted_as_a_file_and_sent_whole(format, part, budget):
    request = {"messages": [U(part)]}
    assert tba.count_request_tokens(request, format=format) < 16_000
    assert tba.fit_request(request, budget, format=format) == request


def test_a_shortened_result_keeps_no_piece_of_it():
    call = {"type": "tool_use", "id": "a", "name": "listen", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [PARTS[0][1] | {"type": "sound"}]}
    messages = [U("Go."), A(call), U(result), A("Heard."), U("Go on.")]
    sent = json.dumps(tba.fit_request({"messages": messages}, 4000))
    assert DATA[:50] not in sent and DATA[-50:] not in sent and "1 other blocks of a" in sent


def test_a_call_with_free_text_is_not_shortened_as_if_it_were_a_result():
    messages = [U("Go.")]
    for n in range(10):
        call = {"type": "custom", "id": f"c{n}", "custom": {"name": "shell", "input": prose(1500, n)}}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": f"c{n}", "content": "Done."})
    sent = tba.fit_request({"model": "gpt-5", "messages": messages}, 4000, format="openai")["messages"]
    assert sent[-2:] == messages[-2:] and "None" not in json.dumps(sent)
