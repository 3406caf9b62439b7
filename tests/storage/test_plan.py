import tempfile

from hypothesis import given, settings
from hypothesis import strategies as st

from labelmill.storage.plan import Plan, load_plan, plan_shards, read_samples, save_plan
from labelmill.storage.samples import Sample, to_table
from labelmill.tasks.pipeline.tars import split_into_tars

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=40)


def planned(output, samples, limit=None, seed=0):
    shards = plan_shards(to_table(samples), output, load_plan(output), seed, limit, shard_size=8)
    save_plan(Plan(output, "toy", "source", "cpu", False, [], shards, len(samples)))
    plan = load_plan(output)
    return {shard.name: read_samples(plan.url(shard)) for shard in plan.shards}


@seeded
@given(st.lists(st.dictionaries(st.integers(0, 40), st.integers(1, 2), min_size=1), min_size=2, max_size=4))
def test_a_changing_source_is_always_planned_exactly_once_and_intact_shards_stay(states):
    with tempfile.TemporaryDirectory() as output:
        before = {}
        for state in states:
            samples = [Sample(str(name), size=size) for name, size in state.items()]
            shards = planned(output, samples)
            assert sorted(sample for shard in shards.values() for sample in shard) == sorted(samples)
            assert {name for name, shard in before.items() if set(shard) <= set(samples)} <= set(shards)
            before = shards


def test_shards_mix_classes_and_follow_the_seed_not_the_listing(tmp_path):
    samples = [Sample(f"{number // 20}/{number}", label=str(number // 20)) for number in range(200)]
    shards = planned(str(tmp_path / "a"), samples)
    assert min(len({sample.label for sample in shard}) for shard in shards.values()) >= 3
    assert planned(str(tmp_path / "b"), samples[::-1]) == shards != planned(str(tmp_path / "c"), samples, seed=1)


def test_a_trials_shards_are_part_of_the_whole_plan(tmp_path):
    samples = [Sample(str(number)) for number in range(100)]
    trial = planned(str(tmp_path), samples, limit=20)
    assert sum(map(len, trial.values())) == 20 and trial.items() <= planned(str(tmp_path), samples).items()


@seeded
@given(st.lists(st.integers(1, 50), min_size=1), st.integers(1, 30))
def test_tars_are_even_and_take_every_sample_once(counts, megabytes):
    counts = dict(enumerate(counts))
    tars = [
        [(name, i) for name, a, b in spans for i in range(a, b)]
        for spans in split_into_tars(counts, megabytes * 1e6, 1)
    ]
    assert [sample for tar in tars for sample in tar] == [
        (name, i) for name, count in counts.items() for i in range(count)
    ]
    assert len(tars) == min(megabytes, sum(counts.values())) and max(map(len, tars)) - min(map(len, tars)) <= 1
