"""The record kernels' rules, stated slowly in plain Python. They draw the same random numbers."""

MASK64 = 2**64 - 1
STEP = 0x9E3779B97F4A7C15


def mix(x):
    x = ((x ^ (x >> 30)) * 0xBF58476D1CE4E5B9) & MASK64
    x = ((x ^ (x >> 27)) * 0x94D049BB133111EB) & MASK64
    return x ^ (x >> 31)


def subkey(key, *places):
    for place in places:
        key = mix(int(key) ^ mix((place + STEP) & MASK64))
    return key


class Draws:
    def __init__(self, key):
        self.state = key

    def bits(self):
        self.state = (self.state + STEP) & MASK64
        return mix(self.state)

    def below(self, n):
        return (self.bits() * n) >> 64

    def uniform(self):
        return (self.bits() >> 11) / 2**53

    def heads(self, flips):
        sizes = [min(64, flips - done) for done in range(0, flips, 64)]
        return sum((self.bits() >> (64 - size)).bit_count() for size in sizes)


def truncate(a, b, room, draws):
    keep_a, keep_b = len(a), len(b)
    while keep_a + keep_b > room:
        keep_a, keep_b = (keep_a - 1, keep_b) if keep_a > keep_b else (keep_a, keep_b - 1)
    return [
        part[draws.heads(len(part) - keep) :][:keep] for part, keep in ((a, keep_a), (b, keep_b))
    ]


def joined(sentences):
    return [token for sentence in sentences for token in sentence]


def reaching(sentences, target):
    """The fewest leading sentences, at least one, that have `target` tokens; else all."""
    taken = sentences[:1]
    while len(taken) < len(sentences) and len(joined(taken)) < target:
        taken = sentences[: len(taken) + 1]
    return taken


def albert_pairs(documents, room, short_seq_prob, is_nsp, key):
    """(A, B, label) for two or more documents."""
    pairs = []
    for number, rest in enumerate(documents):
        draws = Draws(subkey(key, 0, number))
        target = 2 + draws.below(room - 1) if draws.uniform() < short_seq_prob else room
        draws = Draws(subkey(key, 0, number, 0))
        while rest:
            chunk = reaching(rest, target)
            k = 1 + draws.below(len(chunk) - 1)
            a, heads = joined(chunk[:k]), draws.below(2) == 1
            if len(chunk) == 1 or (is_nsp and heads):
                tries = (draws.below(len(documents)) for _ in range(10))
                other = documents[next((n for n in tries if n != number), int(number == 0))]
                b = joined(reaching(other[draws.below(len(other)) :], target - len(a)))
                label, rest = 1, rest[k:]
            else:
                b, label, rest = joined(chunk[k:]), int(heads), rest[len(chunk) :]
                a, b = (b, a) if heads else (a, b)
            pairs.append((*truncate(a, b, room, draws), label))
    return pairs


def choose_spans(units, budget, taken, recipe, draws):
    weights = [1 / n for n in range(1, recipe.ngram + 1)][
        :: 1 if recipe.favor_shorter_ngram else -1
    ]
    order, chosen = list(range(len(units))), []
    for visited in range(len(units)):
        if len(chosen) == budget:
            break
        high, low = divmod(draws.bits(), 2**32)
        pick = visited + high * (len(units) - visited) // 2**32
        order[visited], order[pick] = order[pick], order[visited]
        draw = low / 2**32 * sum(weights)
        n = 1 + sum(draw >= sum(weights[:k]) for k in range(1, recipe.ngram))
        span = units[order[visited] : order[visited] + n]
        while len(chosen) + len(joined(span)) > budget:
            span.pop()
        if not set(joined(span)) & {*taken, *chosen}:
            chosen += joined(span)
    return sorted(chosen)


def mask(ids, boundaries, recipe, special, key):
    """The ids as shown, and the positions that are predicted."""
    units, specials, draws = [], (special.cls, special.sep), Draws(key)
    for i, token in enumerate(ids):
        if token not in specials:
            if boundaries[i] or ids[i - 1] in specials or not recipe.do_whole_word_mask:
                units.append([])
            units[-1].append(i)
    budget = min(recipe.max_predictions_per_seq, max(1, round(len(ids) * recipe.masked_lm_prob)))
    masked = choose_spans(units, budget, [], recipe, draws)
    permuted = choose_spans(units, budget, masked, recipe, draws) if recipe.do_permutation else []
    shown, pieces = list(ids), [i for i in range(special.vocab_size) if i not in special.reserved]
    for at in sorted(masked + permuted):
        if at in permuted:
            other = permuted[draws.below(permuted.index(at) + 1)]
            shown[at], shown[other] = shown[other], shown[at]
        elif (draw := draws.bits()) >> 48 < round(0.8 * 2**16):
            shown[at] = special.mask
        elif draw >> 48 >= round(0.9 * 2**16):
            shown[at] = pieces[draw % 2**32 * len(pieces) // 2**32]
    return shown, sorted(masked + permuted)
