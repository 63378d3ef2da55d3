"""The sources of the text that the estimator is fitted to and measured on."""

import random
from collections.abc import Iterator

Texts = Iterator[str]
rng = random.Random()  # text_corpus.py seeds it anew for each kind of text
