import threading

import apache_beam as beam
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to

from shardmill.pipelines.launch import Launch
from shardmill.transforms.executor import BeamExecutor

WORKERS = 5
bundles = []
barriers = {}


class NotesBundles(beam.DoFn):
    def start_bundle(self):
        bundles.append(threading.get_ident())

    def process(self, group):
        barriers["busy"].wait(60)  # which only passes if they all run at once
        yield group[0]


@pytest.mark.parametrize(("tasks", "busy"), [(0, 1), (1, 1), (3, 3), (5, 5), (10, 5)])
def test_a_stage_is_set_up_only_on_the_workers_that_get_a_task(tasks, busy):
    bundles.clear()
    barriers["busy"] = threading.Barrier(busy)
    with Launch().make_pipeline(WORKERS) as pipeline:
        groups = pipeline | beam.Impulse() | beam.FlatMap(lambda _: enumerate(range(tasks))) | beam.GroupByKey()
        assert_that(groups | beam.ParDo(NotesBundles()), equal_to(range(tasks)))
    assert len(bundles) == busy


def test_the_default_runner_is_beams_own_on_one_machine():
    pipeline = Launch().make_pipeline(WORKERS)
    assert isinstance(pipeline.runner, FnApiRunner)
    assert BeamExecutor(pipeline).is_one_machine
