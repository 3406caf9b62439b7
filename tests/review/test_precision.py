"""What answers measure, against datasets whose truth is known."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from labelmill.storage.answers import Answer, Answers, ImageRef
from labelmill.tasks.review.calibration import fit_curve
from labelmill.tasks.review.draws import Lottery
from labelmill.tasks.review.precision import class_precisions, measure_precision
from labelmill.tasks.review.sampling import LowestByKey

NAMES = ["cat", "dog", "fox"]


class World:
    """Labels that are right as often as their scores say, except for those of "fox", and of some bad images."""

    def __init__(self, seed, images=500):
        random, self.records, self.right = np.random.default_rng(seed), {}, {}
        for name in (f"{seed}/{number}" for number in range(images)):
            scores, bad = random.uniform(0.2, 1, 3), random.random() < 0.2
            self.records[name] = [
                {"name": one, "score": score, "source": "region"} for one, score in zip(NAMES, scores)
            ]
            self.right |= {
                (name, one): not bad and random.random() < score * (0.3 if one == "fox" else 1)
                for one, score in zip(NAMES, scores)
            }

    def draws(self, threshold=0.5):
        lottery = Lottery(False, None, threshold)
        for name, labels in self.records.items():
            lottery.add(ImageRef(name), {"labels": labels, "regions": [], "dropped": []})
        return lottery.draws()

    def precision(self, threshold=0.5, names=NAMES):
        kept = ((name, one) for name, own in self.records.items() for one in own if one["score"] >= threshold)
        return np.mean([self.right[name, one["name"]] for name, one in kept if one["name"] in names])

    def answers(self, labels):
        answers = Answers()
        for one in labels:
            answers.entry(one.image).answers.append(Answer(name=one.name, right=self.right[one.image.id, one.name]))
        return answers


def holds(found, true):
    return found.interval[0] <= true <= found.interval[2]


def test_the_interval_holds_the_true_precision_whatever_else_was_answered():
    overall, foxes, widths = [], [], []
    for world in map(World, range(60)):
        draws = world.draws()
        answers = world.answers([*draws.random[:100], *draws.by_class["fox"][:150], *draws.left_out[:50]])
        found = measure_precision(draws, draws.random, answers)
        overall.append(holds(found, world.precision()))
        widths.append(found.interval[2] - found.interval[0])
        foxes.append(holds(class_precisions(draws, answers)["fox"], world.precision(names=["fox"])))
    assert np.mean(overall) >= 0.85 and np.mean(foxes) >= 0.85 and np.mean(widths) < 0.2


def test_answers_serve_another_threshold_only_as_far_as_they_cover_it():
    world = World(0)
    answers = world.answers(world.draws().random[:100])

    def at(threshold):
        return measure_precision(draws := world.draws(threshold), draws.random, answers)

    assert holds(at(0.7), world.precision(0.7)) and at(0.7).answers < 100 and not at(0.7).unanswered
    assert holds(at(0.45), world.precision(0.45)) and at(0.45).unanswered
    assert holds(at(0.2), world.precision(0.2)) and at(0.2).interval[2] - at(0.2).interval[0] > 0.4


def test_answers_about_one_class_say_nothing_of_the_dataset():
    draws = (world := World(1)).draws()
    answers = world.answers(draws.by_class["fox"][:100])
    assert measure_precision(draws, draws.random, answers) is None and [*class_precisions(draws, answers)] == ["fox"]


def test_with_many_answers_the_curve_is_a_logistic_regression():
    random = np.random.default_rng(0)
    scores = random.uniform(0.5, 0.99, 5000)
    logits = np.log(scores / (1 - scores))[:, None]
    right = random.random(5000) < 1 / (1 + np.exp(1.5 - 0.7 * logits[:, 0]))
    curve, oracle = fit_curve([*zip(scores, right)]), LogisticRegression().fit(logits, right)
    assert list(map(curve, scores[:50])) == pytest.approx(oracle.predict_proba(logits[:50])[:, 1], abs=0.01)


def test_the_curve_keeps_the_order_and_lifts_nothing_that_was_not_asked_about():
    scores = np.linspace(0.7, 0.99, 100).tolist()
    generous, contrary = (fit_curve([(score, score < least_wrong) for score in scores]) for least_wrong in (1, 0.8))
    assert generous(0.75) > 0.9 and (generous(0.65), generous(1.0)) == (0.65, 1.0)
    assert contrary(0.7) < contrary(0.8) < contrary(0.99) < 0.6


def test_a_sample_by_key_stays_the_lowest_as_keys_crowd_in():
    ranks, kept = np.random.default_rng(0).random((400, 50)), LowestByKey(20, 150)
    for key in range(50):
        for rank in ranks[:, key]:
            kept.offer(key, rank, rank)
    assert [kept[key] for key in kept] == np.sort(ranks, 0)[:3].T.tolist()
