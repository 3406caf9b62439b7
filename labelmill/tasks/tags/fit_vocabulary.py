"""The whole-dataset step that makes the vocabulary: count the captions' terms, merge synonyms, and cut."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from labelmill.errors import LabelmillError
from labelmill.models.ground.parser import Parser, find_parser
from labelmill.models.shared.word_lists import BOXLESS, EVERYDAY, SCENES, contents, everyday_objects, scene_words
from labelmill.settings.tags import TagSettings, VocabularySettings
from labelmill.storage import files
from labelmill.storage.cache import Row, read_rows
from labelmill.tasks.pipeline.fit import kept_from_before, note_fitted
from labelmill.tasks.pipeline.results import Results
from labelmill.tasks.run import Run
from labelmill.tasks.tags.setup import TagSetup
from labelmill.tasks.tags.vocabulary import KINDS, Tag, Vocabulary, family, spelling

MAKE_VOCABULARY = "Make the vocabulary"
_SMALL_SET = 200
_EVERYDAY = Vocabulary([Tag(name, "object", tuple(synonyms)) for name, *synonyms in everyday_objects()])
Key = tuple[str | None, str]  # a family of kinds, and a spelling


class Counts:
    """Per candidate tag, how many images' captions name it, and in which words."""

    def __init__(self, images: Iterable[list[Row]]) -> None:
        self.images: Counter[Key] = Counter()
        self.words: dict[Key, Counter[tuple[str, str]]] = defaultdict(Counter)
        for terms in images:
            named = {candidate for term in terms for candidate in _candidates(term)}
            self.images.update({_key(*candidate) for candidate in named})
            for candidate in named:
                self.words[_key(*candidate)][candidate] += 1

    def commonest(self, key: Key) -> tuple[str, str]:
        """The words and the kind that name this tag most often."""
        return min(self.words[key].items(), key=lambda item: (-item[1], item[0]))[0]

    def back_off(self, least: int) -> None:
        """Count a compound that is too rare for its ending: "commuter train" for "train"."""
        for length in range(5, 1, -1):
            for key in [key for key, count in self.images.items() if count < least]:
                words, kind = self.commonest(key)
                if len(words.split()) == length and _EVERYDAY.find(words, kind) is None:
                    shorter, count = _named(words.partition(" ")[2], kind), self.images.pop(key)
                    self.images[_key(*shorter)] += count
                    self.words[_key(*shorter)][shorter] += count


def _candidates(term: Row) -> Iterator[tuple[str, str]]:
    words = term["words"]
    known = (start for start in range(len(words)) if _EVERYDAY.find(" ".join(words[start:]), term["kind"]) is not None)
    start = min(next(known, len(words)), len(words) - term["compound"])
    yield _named(" ".join(words[start:]), term["kind"])
    yield from ((word, "attribute") for word, is_one in zip(words[:start], term["adjectives"]) if is_one)


def _named(words: str, kind: Any) -> tuple[str, str]:
    """A term's usual name and its kind. Everyday synonyms merge under the first of them."""
    index = _EVERYDAY.find(words, kind)
    return words if index is None else _EVERYDAY.names[index], kind


def _key(words: str, kind: str | None) -> Key:
    return family(kind), spelling(_named(words, kind)[0])


def from_captions(counts: Counts, settings: VocabularySettings, images: int) -> list[Tag]:
    last = counts.images.most_common(settings.size)[settings.size - 1 :]
    least = max([settings.min_images or (1 if images < _SMALL_SET else 2), *(count for _, count in last)])
    counts.back_off(least)
    ranked = sorted((-count, *counts.commonest(key), key) for key, count in counts.images.items() if count >= least)
    tags = {key: Tag(words, kind, (), -count) for count, words, kind, key in ranked[: settings.size]}
    for tag in _EVERYDAY.tags if settings.everyday else ():
        tags.setdefault(_key(tag.name, "object"), Tag(tag.name, "object", (), counts.images[_key(tag.name, "object")]))
    taken = set[str]()
    named = []
    for tag in tags.values():
        clashes = tag.name in taken or (family(tag.kind) != "object" and _EVERYDAY.find(tag.name, "object") is not None)
        named.append(tag._replace(name=f"{tag.name} ({tag.kind})") if clashes else tag)
        taken.add(named[-1].name)
    return named


def _completed(run: Run[TagSettings], tags: list[Tag], counts: Counts) -> list[Tag]:
    """Give each tag a kind, and the everyday synonyms of its name."""

    def known_kind(name: str) -> str | None:
        if _EVERYDAY.find(name, "object") is not None or name.casefold() in scene_words():
            return "scene" if name.casefold() in scene_words() else "object"
        key = max((_key(name, kind) for kind in KINDS), key=lambda key: counts.images[key])
        return counts.commonest(key)[1] if counts.images[key] else None

    tags = [tag._replace(kind=tag.kind or known_kind(tag.name)) for tag in tags]
    if unknown := [tag.name for tag in tags if tag.kind is None]:
        parser = find_parser(run.settings.vocabulary.parser)
        guessed = dict(zip(unknown, run.pool.call(partial(_guess_kinds, parser, unknown), MAKE_VOCABULARY)))
        tags = [tag._replace(kind=tag.kind or guessed[tag.name]) for tag in tags]
    completed = []
    for tag in tags:
        index, images = _EVERYDAY.find(tag.words[0], tag.kind), counts.images[_key(tag.words[0], tag.kind)]
        group = () if index is None else _EVERYDAY.tags[index].words
        completed.append(tag._replace(synonyms=tag.synonyms or tuple(w for w in group if w != tag.name), images=images))
    return completed


def _guess_kinds(parser: Parser, names: list[str]) -> list[str]:
    from labelmill.models.tags.terms import TermFinder

    return TermFinder(parser.name).kinds([name.replace("_", " ") for name in names])


def make_vocabulary(run: Run[TagSettings], setup: TagSetup, parsed: Results | None) -> Vocabulary:
    settings, listed_tags = run.settings.vocabulary, setup.listed_tags
    inputs = [listed_tags, setup.parsing and setup.parsing.identity(), contents([EVERYDAY, SCENES, BOXLESS])]
    recipe = files.fingerprint([inputs, settings.model_dump(exclude={"file"})])
    with run.timed(MAKE_VOCABULARY):
        if url := kept_from_before(run, "vocabulary", recipe):
            vocabulary = _read(url)
        else:
            shards = (parsed[shard] for shard in run.plan.shards) if parsed else ()
            tables = files.prefetch_map(lambda url: read_rows([url]), shards, files.concurrency(run.cache))
            images = (row["terms"] or () for rows in tables for row in rows.values())
            counts = Counts([term for caption in captions for term in caption] for captions in images)
            tags = [*(listed_tags or from_captions(counts, settings, run.plan.count)), *map(Tag, settings.include)]
            distinct: dict[str, Tag] = {}
            for tag in filter(lambda tag: tag.name, tags):
                distinct.setdefault(tag.name, tag)
            if not distinct:
                raise LabelmillError(f"The captions of {run.source} name too little to make a vocabulary of.")
            vocabulary = Vocabulary(_completed(run, list(distinct.values()), counts))
            url = f"{run.output}/fitted/vocabulary-{files.fingerprint(vocabulary.tags)}.json"
            files.write(url, json.dumps(vocabulary.tags).encode())
            note_fitted(run, "vocabulary", recipe, url)
        _offer_for_editing(run, vocabulary)
    return vocabulary


def _read(url: str) -> Vocabulary:
    saved = json.loads(files.read(url))
    return Vocabulary([Tag(name, kind, tuple(words), count) for name, kind, words, count in saved])


def _offer_for_editing(run: Run[TagSettings], vocabulary: Vocabulary) -> None:
    """Write vocabulary.csv, unless the user has edited the one that is there."""
    url = f"{run.output}/vocabulary.csv"
    fitted = files.list_folder(f"{run.output}/fitted")
    ours = (_read(entry.url).as_csv() for entry in fitted if entry.name.startswith("vocabulary-"))
    if files.describe(url) is None or files.read(url) in ours:
        files.write(url, vocabulary.as_csv())
    elif files.absolute(run.settings.vocabulary.file or ".") != url:
        run.note(f"{url} has been edited, and is not used. To use it, set vocabulary.file to it.")
