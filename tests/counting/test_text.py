"""The text estimator and the exact counter, against counts from ctok."""

import subprocess
import sys

import pytest
from texts import TEXTS

from token_budget_anthropic.counting import text as module
from token_budget_anthropic.counting.text import estimator, exact_counter

pytestmark = pytest.mark.parametrize("generation", ["old", "new"])

MESSAGES = [
    ("Hi", {"old": 1, "new": 3}),
    ("What is the capital of Portugal?", {"old": 7, "new": 11}),
    ("You are a careful assistant. Answer in one sentence.", {"old": 11, "new": 18}),
    ("I don't know, can you explain it again?", {"old": 11, "new": 12}),
    ("What's 1234 times 56?", {"old": 10, "new": 10}),
    ("Summarize the following email:\n\nThanks for your help!", {"old": 13, "new": 17}),
]
# The counts are for five copies in a row. Repeats do not average errors out, hence the wide tolerance.
PASSAGES = {
    "english": (
        (
            "We missed the last bus, so we walked home along the river and talked about what to cook "
            "on Sunday. My sister wanted soup, but nobody had remembered to buy onions. By the time we "
            "reached the bridge it had started to rain, and the only shop that was still open sold "
            "nothing but newspapers, batteries and very old chocolate."
        ),
        {"old": 340, "new": 505},
    ),
    "german": (
        (
            "Wir haben den letzten Bus verpasst und sind am Fluss entlang nach Hause gelaufen. Meine "
            "Schwester wollte Suppe kochen, aber niemand hatte an die Zwiebeln gedacht."
        ),
        {"old": 285, "new": 390},
    ),
    "russian": (
        (
            "Мы опоздали на последний автобус и пошли домой вдоль реки. Сестра хотела сварить суп, но "
            "никто не вспомнил, что нужно купить лук."
        ),
        {"old": 290, "new": 290},
    ),
    "arabic": (
        (
            "فاتتنا الحافلة الأخيرة، فمشينا إلى البيت بمحاذاة النهر. أرادت أختي أن تطبخ الحساء، لكن "
            "أحدا لم يتذكر شراء البصل."
        ),
        {"old": 400, "new": 400},
    ),
    "hindi": (
        (
            "हमारी आखिरी बस छूट गई, इसलिए हम नदी के किनारे पैदल घर लौटे। मेरी बहन सूप बनाना चाहती थी, "
            "लेकिन किसी को प्याज खरीदना याद नहीं रहा।"
        ),
        {"old": 460, "new": 460},
    ),
    "thai": (
        ("เราพลาดรถเมล์เที่ยวสุดท้าย จึงเดินเลียบแม่น้ำกลับบ้าน น้องสาวอยากทำซุป แต่ไม่มีใครจำได้ว่าต้องซื้อหัวหอม"),
        {"old": 480, "new": 480},
    ),
    "chinese": (
        (
            "我们错过了末班车，只好沿着河边走回家。妹妹想做汤，可是谁也没记得买洋葱。走到桥头"
            "的时候，天下起了雨。"
        ),
        {"old": 296, "new": 295},
    ),
    "japanese": (
        (
            "最終バスに乗り遅れたので、川沿いを歩いて家に帰りました。妹はスープを作りたがって"
            "いましたが、誰も玉ねぎを買っていませんでした。"
        ),
        {"old": 321, "new": 320},
    ),
    "korean": (
        (
            "막차를 놓쳐서 강을 따라 집까지 걸어갔다. 동생은 국을 끓이고 싶어 "
            "했지만 아무도 양파를 사 오지 않았다."
        ),
        {"old": 331, "new": 330},
    ),
    "python": (
        (
            'def total(orders: list[Order]) -> float:\n    """Add up what is still owed."""\n    return '
            "sum(order.price * order.quantity for order in orders if not order.paid)\n"
        ),
        {"old": 229, "new": 284},
    ),
    "json": (
        (
            '{"name": "find_train", "input_schema": {"type": "object", "properties": {"station": '
            '{"type": "string"}, "limit": {"type": "integer"}}, "required": ["station"]}}'
        ),
        {"old": 245, "new": 320},
    ),
    "log": (
        (
            "2031-04-09T17:22:05Z ERROR job=7f3a9c1e-52bd-4e08-a6c4-90d1b7e2f355 peer=127.0.0.1:5432 "
            "timed out after 3021ms\n"
        ),
        {"old": 345, "new": 379},
    ),
    "rare": ("ᚠᚢᚦᚨᚱᚲ ᏣᎳᎩ 𒀭𒂗𒆠 𝔣𝔯𝔞𝔨𝔱𝔲𝔯 𠀋𠂢", {"old": 410, "new": 410}),
    "emoji": ("🎉🚀👍🏽❤️🇵🇹👩‍💻", {"old": 131, "new": 130}),
    "spaces": (" " * 100, {"old": 32, "new": 32}),
}


@pytest.mark.parametrize(("text", "counts"), MESSAGES)
def test_short_messages_are_exact(generation: str, text: str, counts: dict[str, int]) -> None:
    assert estimator(generation)(text) == counts[generation]


@pytest.mark.parametrize("kind", PASSAGES)
def test_passages_are_close(generation: str, kind: str) -> None:
    text, counts = PASSAGES[kind]
    assert estimator(generation)(text * 5) == pytest.approx(counts[generation], rel=0.15)


def test_a_long_rule_errs_on_the_high_side(generation: str) -> None:
    truth = {"old": 10, "new": 32}[generation]
    assert truth <= estimator(generation)("=" * 500) <= 2 * truth


def test_only_empty_text_is_free(generation: str) -> None:
    count = estimator(generation)
    assert count("") == 0
    for char in " \n\0\2\3a\ud800":
        assert count(char) >= 1
        assert count(char * 1000) >= 1


def test_control_characters_are_free(generation: str) -> None:
    count, text = estimator(generation), PASSAGES["python"][0] * 5
    assert count(text.replace("\n", "\r\n")) == count(text)


def test_long_text_costs_the_sum_of_its_parts(generation: str) -> None:
    count, text = estimator(generation), PASSAGES["russian"][0] * 10
    assert count(text * 200) == pytest.approx(count(text) * 200, rel=0.01)


def test_plain_python_agrees_with_numpy(generation: str) -> None:
    script = f"""
import runpy, sys
load = lambda: runpy.run_path({module.__file__!r})["estimator"]({generation!r})
texts = {[text for text, _ in PASSAGES.values()] + list(TEXTS.values())!a}
texts += [texts[0][:size] for size in range(40)] + ["\\r" * 50, "\\0a→é" * 9] + ["é \\ud800" * 9000]
plain = list(map(load(), texts))
assert "numpy" not in sys.modules
count = load()
count("word " * 100_000)
assert "numpy" in sys.modules
assert list(map(count, texts)) == plain
assert count.__self__.count_all(texts) == plain
"""
    subprocess.run([sys.executable, "-"], input=script.encode(), check=True)


def test_exact_counter_leaves_out_the_frame(generation: str) -> None:
    pytest.importorskip("ctok")
    count = exact_counter({"old": "3.0", "new": "4.8"}[generation])
    assert count("") == 0
    assert [count(text) for text, _ in MESSAGES] == [counts[generation] for _, counts in MESSAGES]


def test_exact_counter_needs_ctok(generation: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setitem(sys.modules, "ctok", None)
    exact_counter.cache_clear()
    with pytest.raises(ImportError):
        exact_counter(generation)
