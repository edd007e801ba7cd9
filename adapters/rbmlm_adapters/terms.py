"""Reward the tokens that spell one of a user's terms."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

# These are in nats, and were chosen on recorded speech. A first token gains little, because a
# greedy search cannot take it back.
MAX_FIRST_GAIN, LATER_GAIN, MAX_GAIN = 6.0, 8.0, 14.0
_ZIPF_SUM = 8  # the token of rank r has a probability of about 1 / (8 r)


@dataclass(eq=False)
class _Node:
    """Some tokens that start one or more terms."""

    gain: float = 0.0  # of all those tokens
    terms: set[str] = field(default_factory=set)  # those that start with them
    path: tuple["_Node", ...] = ()  # if they spell a whole term, the nodes up to this one
    children: dict[int, "_Node"] = field(default_factory=dict)


class Match(NamedTuple):
    """How far a text has got in spelling a term."""

    node: _Node
    stake: float = 0.0  # what it must give back if it does not finish the term
    spent: frozenset[_Node] = frozenset()  # the nodes of the terms that it already has


class Terms:
    """A trie of the terms' tokens, with gains that are log odds of the list against the language.

    A term gains only once in a text and its prompt. After that the network copies the spelling by
    itself, and a reward on top of that would make it loop.

    Args:
        spellings: Each term's sequences of tokens.
        rank: Given a token and a term that starts with it, the token's rank by frequency.
    """

    def __init__(
        self, spellings: Mapping[str, Iterable[Sequence[int]]], rank: Callable[[int, str], float]
    ) -> None:
        self._root = _Node()
        self.start = Match(self._root)
        for term, sequences in spellings.items():
            for tokens in sequences:
                path = [self._root]
                for token in tokens:
                    path.append(path[-1].children.setdefault(token, _Node()))
                    path[-1].terms.add(term)
                path[-1].path = tuple(path)
        for token, first in self._root.children.items():
            odds = math.log(
                _ZIPF_SUM * rank(token, min(first.terms)) * len(first.terms) / len(spellings)
            )
            waiting = [(first, min(odds, MAX_FIRST_GAIN))]
            for node, gain in waiting:
                node.gain = min(max(gain, 0.0), MAX_GAIN)
                waiting += (
                    (child, gain + LATER_GAIN + math.log(len(child.terms) / len(node.terms)))
                    for child in node.children.values()
                )

    def next_tokens(self, match: Match, likely: Iterable[int]) -> set[int]:
        """Return the tokens that continue a term, and those of `likely` that start one."""
        continuing = () if match.node is self._root else match.node.children
        return {*continuing, *(token for token in likely if token in self._root.children)}

    def write(self, match: Match, token: int, *, may_start: bool) -> tuple[float, Match]:
        """Return a token's gain, and the match after it. `may_start` is false inside a word."""
        node, stake, spent = match
        gain = 0.0
        if node is self._root or token not in node.children:
            node, gain, stake = self._root, -stake, 0.0
            if not (may_start and token in node.children):
                return gain, Match(node, 0.0, spent)
        child = node.children[token]
        earned = 0.0 if child in spent else child.gain - node.gain
        if child.path:
            return gain + earned, Match(child, 0.0, spent.union(child.path))
        return gain + earned, Match(child, stake + earned, spent)
