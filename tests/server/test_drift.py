import random

from guard_proxy.server.drift import Drift


def changes(drift, share, decisions, chance):
    count = 0
    for _ in range(decisions):
        drift.observe(chance.random() < share)
        count += drift.update(0.1)
    return count


def test_the_sign_stays_off_on_usual_traffic_and_follows_a_rise_without_flapping():
    drift, chance = Drift(), random.Random(0)
    assert changes(drift, 0.05, 5000, chance) == 0
    assert (changes(drift, 0.3, 1000, chance), drift.drifting) == (1, True)
    assert (changes(drift, 0.03, 1000, chance), drift.drifting) == (1, False)


def test_a_few_unsure_decisions_are_no_sign():
    assert changes(Drift(), 1, 99, random.Random(0)) == 0
