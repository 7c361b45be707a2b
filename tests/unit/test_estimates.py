"""Durations and ages."""

from pytest import approx

from celery_qrot.planning.backlog import Lane, Message, expand, remix, track
from celery_qrot.planning.durations import Estimate


def test_recent_runs_weigh_more():
    assert Estimate().learn([(1.0, 400)]).learn([(1.4, 400)]).mean > 1.3


def test_a_task_that_gets_ten_times_slower_is_believed_after_a_few_runs():
    assert Estimate().learn([(1.0, 300)]).learn([(10.0, 10)]).mean > 9


def test_runs_that_share_a_bucket_still_have_a_spread():
    assert Estimate().learn([(130, 1)]).learn([(180, 1)]).spread == approx(25, rel=0.01)


def test_one_outlier_changes_little():
    assert Estimate().learn([(1.0, 300)]).learn([(1.0, 30), (10.0, 1)]).mean < 1.1


def test_a_run_past_the_first_peak_is_expected_to_reach_the_second():
    assert Estimate().learn([(0.2, 90), (25.0, 10)]).remaining(5) == approx(20, rel=0.01)


def test_messages_without_a_stamp_are_dated_by_the_queues_length_over_time():
    cohorts = track([], 100, 0, last_look=0, now=5)
    cohorts = track(cohorts, 130, 20, last_look=5, now=10)
    jobs = [job for _, job in expand(Lane("q", 130), cohorts, lambda _: {}, 30, now=10)]
    assert [sum(job.jobs for job in jobs if job.ready_at == at) for at in (0, 5)] == [80, 50]


def test_a_sample_is_extrapolated_and_expired_messages_do_not_count():
    sample = {0: Message("a", 1), 499: Message("b", 2), 999: Message("c", 3, expires=4)}
    lane = Lane("q", 1000, sample=sample)
    jobs = [job for _, job in expand(lane, track([], 1000, 0, 0, 5), lambda _: {}, 30, now=5)]
    assert [(job.task, job.jobs) for job in jobs] == [("a", 250), ("b", 499.5)]


def test_an_unreadable_queue_is_assumed_to_hold_what_it_lately_delivered():
    mix = remix(remix({}, {"old": 100}), {"new": 1000})
    ranked = expand(Lane("q", 100), track([], 100, 0, 0, 5), lambda _: mix, 30, 5)
    assert sum(job.jobs for _, job in ranked if job.task == "new") > 99
