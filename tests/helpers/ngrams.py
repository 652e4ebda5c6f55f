"""Small random n-gram models, their ARPA text, and a plain back-off scorer.

A model is a dictionary from a tuple of words to its log10 probability and log10 back-off weight.
"""

import random

WORDS = ("a", "b", "c", "ab", "ba", "cab")


def random_model(seed, order=3, words=WORDS, *, count=20, unk=True, pruned=False):
    """A model with up to `count` n-grams of each order above the first. It is not normalised.

    Each n-gram's context and suffix are n-grams too, unless it is `pruned`, which KenLM may refuse.
    """
    rng = random.Random(seed)
    vocabulary = [*["<unk>"] * unk, "<s>", "</s>", *words]
    levels = [[(word,) for word in vocabulary]]
    for _ in range(order - 1):
        known = set(levels[-1])
        longer = [(*ngram, word) for ngram in levels[-1] for word in ("</s>", *words)]
        longer = [each for each in longer if each[1:] in known and each[-2] != "</s>"]
        levels.append(rng.sample(longer, min(count, len(longer))))
    model = {}
    for ngram in (ngram for level in levels for ngram in level):
        if not (pruned and 1 < len(ngram) < order and rng.random() < 0.5):
            score = -99.0 if ngram == ("<s>",) else round(rng.uniform(-3, -0.1), 4)
            weighted = len(ngram) < order and ngram[-1] != "</s>" and rng.random() < 0.8
            model[ngram] = score, round(rng.uniform(-1, 0.1), 4) if weighted else 0.0
    return model


def arpa_text(model, order=None):
    """The model as SRILM writes one, but unsorted."""
    orders = range(1, (order or max(map(len, model))) + 1)
    lines = ["\\data\\", *(f"ngram {n}={sum(len(each) == n for each in model)}" for n in orders)]
    for n in orders:
        lines += ["", f"\\{n}-grams:"]
        for ngram, (score, backoff) in model.items():
            if len(ngram) == n:
                lines.append(f"{score}\t{' '.join(ngram)}" + (f"\t{backoff}" if backoff else ""))
    return "\n".join([*lines, "", "\\end\\", ""])


def write_arpa(path, seed, order=3, words=WORDS, **options):
    """Write a `random_model`, and return it."""
    model = random_model(seed, order, words, **options)
    path.write_text(arpa_text(model, order), "utf-8")
    return model


def word_score(model, context, word):
    """log10 P(word | context), for a context of any length and a word of the model."""
    context = tuple(context)
    if (*context, word) in model or not context:
        return model[*context, word][0]
    return model.get(context, (0, 0))[1] + word_score(model, context[1:], word)


def sentence_score(model, words, bos=True, eos=True):
    """The log10 probability. As in KenLM, an unknown word is <unk>, by default at -100."""
    model = {("<unk>",): (-100.0, 0.0)} | model
    known = [word if (word,) in model else "<unk>" for word in words]
    known = [*["<s>"] * bos, *known, *["</s>"] * eos]
    return sum(word_score(model, known[:index], known[index]) for index in range(bos, len(known)))


def as_model(ngrams):
    """The dictionary that an `Ngrams` holds."""
    names = [(word,) for word in ngrams.words]
    for parent in range(len(ngrams.backoffs)):
        children = ngrams.last_words[ngrams.children[parent] : ngrams.children[parent + 1]]
        names += [(*names[parent], ngrams.words[word]) for word in children]
    backoffs = ngrams.backoffs.tolist() + [0.0] * (len(names) - len(ngrams.backoffs))
    return dict(zip(names, zip(ngrams.scores.tolist(), backoffs, strict=True), strict=True))
