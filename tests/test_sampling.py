from tests.sampling import sampled

CROSSINGS = {"few": ["a", "b"], "many": list(range(20))}


def test_a_sample_has_some_of_every_crossing_and_its_seed_decides_which():
    samples = [sampled(CROSSINGS, seed) for seed in range(100)]
    assert all([type(case) for case in sample] == [str, int, int, int] for sample in samples)
    assert sampled(CROSSINGS, 0) == samples[0]
    assert {case for sample in samples for case in sample} == {*CROSSINGS["few"], *CROSSINGS["many"]}
